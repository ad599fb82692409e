# A Ray cluster on EC2 that grows to four GPU nodes. Fill in what is in capitals, and then:
#
#   ray get-auth-token --generate
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml    # a tunnel over SSH to 127.0.0.1:8265; leave it running
#   ray job submit --address http://127.0.0.1:8265 -- \
#     mtsweep sweep distributed --tasks hub --out s3://BUCKET/run
cluster_name: mtsweep
max_workers: 4
idle_timeout_minutes: 5

# The launcher's security group lets in SSH alone. All nodes need a role that can use the bucket.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/mtsweep:0.1.0   # built from cluster/Dockerfile
  container_name: mtsweep
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}   # so that no trial competes with the sweep's driver
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      IamInstanceProfile: {Name: PROFILE}
      InstanceMarketOptions: {MarketType: spot}   # a trial that loses its node goes on elsewhere
      BlockDeviceMappings: *disk

setup_commands: []
head_setup_commands: []

# The launcher's own default would put the dashboard on every address.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
