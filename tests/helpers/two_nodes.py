"""A two-node Ray cluster on loopback. Run this script in a private mount namespace.

The directories in its arguments are hidden from the nodes. It prints the cluster's address, kills the second
node when it reads a line from standard input, and shuts down when standard input is closed.
"""

import subprocess
import sys
from pathlib import Path

from ray._private import ray_constants
from ray.cluster_utils import Cluster

assert not ray_constants.ENABLE_RAY_CLUSTER, "ENABLE_RAY_CLUSTER is set: Ray would listen beyond loopback"
# Without this file, Ray would probe cloud metadata services.
(Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
for directory in sys.argv[1:]:
    subprocess.run(["mount", "-t", "tmpfs", "hidden", directory], check=True)

node_options = {
    "node_ip_address": "127.0.0.1",
    "include_dashboard": False,
    "object_store_memory": 100 * 2**20,
}
cluster = Cluster()
try:
    cluster.add_node(num_cpus=1, num_gpus=1, **node_options)
    second_node = cluster.add_node(num_cpus=1, num_gpus=1, **node_options)
    print("at", cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(second_node, allow_graceful=False)
finally:
    cluster.shutdown()
