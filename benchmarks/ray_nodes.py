"""Two Ray nodes on loopback, each with one core, for the cluster's benchmark and its test."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# Without the first, Ray swaps 127.0.0.1 for the machine's outside address.
LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
LOCAL |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
_NODES = """
import signal
from ray.cluster_utils import Cluster

cluster = Cluster()
for _ in range(2):
    node = cluster.add_node(num_cpus=1, object_store_memory=10**9, include_dashboard=False)
print(cluster.address, node.all_processes["raylet"][0].process.pid, flush=True)
signal.pause()
"""


@contextmanager
def two_nodes() -> Iterator[tuple[str, psutil.Process]]:
    """The cluster's address and its second node. A driver needs `LOCAL` in its environment."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, a head asks the clouds' metadata addresses where it runs, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = os.environ | LOCAL | {"HOME": home, "RAY_TMPDIR": home, "RAY_worker_niceness": "0"}
        with psutil.Popen([sys.executable, "-c", _NODES], cwd=home, env=environment, stdout=subprocess.PIPE) as process:
            try:
                address, second_node = process.stdout.readline().decode().split()
                yield address, psutil.Process(int(second_node))
            finally:
                kill_tree(process)


def kill_tree(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
