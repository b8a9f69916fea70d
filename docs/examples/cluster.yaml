# Configuration for Ray's cluster launcher: `ray up cluster.yaml`. It has not been tested on real machines.
cluster_name: pixelshot

provider:
  type: local                       # Machines reachable by SSH. Ray also has cloud providers.
  head_ip: HEAD_HOST
  worker_ips: [WORKER_HOST_1, WORKER_HOST_2]
auth:
  ssh_user: USER

# A sweep fails at start-up unless a running node has the resources that its trials request.
min_workers: 2
max_workers: 2

file_mounts:
  ~/pixelshot: PATH_OF_YOUR_CLONE
  ~/.ray/auth_token: ~/.ray/auth_token  # Create it with `ray get-auth-token --generate`.
rsync_filter: [.gitignore]

# Install the dependencies. Each sweep uploads the current source of PixelShot and of any custom models.
setup_commands:
  - make -C ~/pixelshot install

head_start_ray_commands:
  - >-
    . ~/pixelshot/.venv/bin/activate && ray stop &&
    RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --head --port=6379 --include-dashboard=false --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - >-
    . ~/pixelshot/.venv/bin/activate && ray stop &&
    RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
