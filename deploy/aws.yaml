# A CPU cluster for `ray up deploy/aws.yaml`, run from the root of the checkout.
# It passes Ray's schema but has not been run on AWS. docs/reference/clusters.md says what to set up first.
cluster_name: step-datagen
max_workers: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: ray

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # Leaves the head to the driver.
    node_config:
      InstanceType: m7a.xlarge
      ImageId: &image resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 40}}]
      # Ray's own role may not pass a role on, so with it no worker would start.
      IamInstanceProfile: {Name: step-head}
  worker:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      InstanceType: c7a.4xlarge
      # A lost node costs only its units, so spot instances will do.
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: step-worker}

# The image has no Docker.
initialization_commands:
  - command -v docker || (sudo apt-get update && sudo apt-get install -y docker.io && sudo usermod -aG docker ubuntu)

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/step/treeops: packages/treeops
  ~/step/datagen: packages/datagen

setup_commands:
  - pip install ~/step/treeops "$HOME/step/datagen[ray,s3,http]"
