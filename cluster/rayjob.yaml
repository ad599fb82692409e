# One sweep on a Ray cluster of its own, with KubeRay 1.6 or later. Fill in what is in capitals:
#
#   kubectl create secret generic mtsweep-storage \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply -f cluster/rayjob.yaml
#
# The dashboard needs the token, and has no address outside Kubernetes: use `kubectl port-forward`.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: mtsweep
spec:
  # KubeRay does not tell a job what its autoscaler can bring, so the sweep has to say.
  entrypoint: >-
    mtsweep sweep distributed --tasks hub --out s3://BUCKET/run
    --set workers.gpus=1 --set workers.max_concurrent=2
  backoffLimit: 3   # each new attempt continues the run
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}   # so that no trial competes with the sweep's driver
      template:
        spec:
          containers:
            - name: ray-head
              image: REGISTRY/mtsweep:0.1.0   # built from cluster/Dockerfile
              envFrom:
                - secretRef: {name: mtsweep-storage}
              resources:
                requests: {cpu: "2", memory: 12Gi}
                limits: {cpu: "4", memory: 12Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: REGISTRY/mtsweep:0.1.0
                envFrom:
                  - secretRef: {name: mtsweep-storage}
                resources:
                  requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
