# A CPU cluster for `ray up deploy/aws.yaml`, run from the root of the checkout.
# It passes Ray's schema but has not been run on AWS. See docs/clusters.md.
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
  worker:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      InstanceType: c7a.4xlarge
      # A lost node costs only its units, so spot instances will do.
      InstanceMarketOptions: {MarketType: spot}
      # Ray creates this profile for the head, with access to S3. Workers write shards too.
      IamInstanceProfile: {Name: ray-autoscaler-v1}

file_mounts:
  ~/step/treeops: packages/treeops
  ~/step/datagen: packages/datagen

setup_commands:
  - pip install ~/step/treeops "$HOME/step/datagen[ray,s3,http]"
