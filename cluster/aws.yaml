# A Ray cluster on EC2 that grows to four GPU nodes. It needs the `dashboards` extra, the AWS CLI
# and rsync here, a bucket, and the image of cluster/Dockerfile in your account's ECR.
#
#   export AWS_DEFAULT_REGION=us-west-2
#   aws cloudformation deploy --template-file cluster/aws-roles.yaml --stack-name mtsweep \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=BUCKET
#   aws ssm get-parameter --query Parameter.Value --output text --name \
#     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
#
# Below, put what that prints for AMI, and your account's number for ACCOUNT. Then:
#
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml    # a tunnel over SSH to 127.0.0.1:8265; leave it running
#   ray job submit --address http://127.0.0.1:8265 -- \
#     mtsweep sweep distributed --tasks hub --out s3://BUCKET/run
#   ray down cluster/aws.yaml
cluster_name: mtsweep
auth_mode: token   # `ray up` sends ~/.ray/auth_token, and makes it if there is none
max_workers: 4
idle_timeout_minutes: 5

# The launcher's security group lets in SSH alone.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: ACCOUNT.dkr.ecr.us-west-2.amazonaws.com/mtsweep:0.1.0
  container_name: mtsweep
  run_options: [--ulimit nofile=65536:65536]
  worker_run_options: [--gpus all]   # not on the head, where Docker would find none and fail

# On each host, before it pulls the image.
initialization_commands:
  - >-
    aws ecr get-login-password --region us-west-2 |
    docker login --username AWS --password-stdin ACCOUNT.dkr.ecr.us-west-2.amazonaws.com

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}   # so that no trial competes with the sweep's driver
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &ami AMI   # the launcher's default is older than the L4 and CUDA 13
      IamInstanceProfile: {Name: mtsweep-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *ami
      IamInstanceProfile: {Name: mtsweep-worker}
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
