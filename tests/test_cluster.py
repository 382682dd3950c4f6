"""A real Ray cluster of two nodes on loopback, each with one core."""

import secrets
import shutil
import subprocess
import tempfile
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from support import Workspace, wait_for

from dermai.cluster import _share

# Without the first, Ray swaps 127.0.0.1 for the machine's outside address.
LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
LOCAL |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
NODES = """
import signal
from ray.cluster_utils import Cluster

cluster = Cluster()
for _ in range(2):
    node = cluster.add_node(num_cpus=1, object_store_memory=3 * 10**8, include_dashboard=False)
print(cluster.address, node.all_processes["raylet"][0].process.pid, flush=True)
signal.pause()
"""


@pytest.fixture
def cluster(tmp_path):
    nodes = Workspace(tmp_path / "nodes", HOME=str(tmp_path / "nodes"), **LOCAL)
    # Without this file, a head node asks the clouds' metadata addresses where it runs, even with usage statistics off.
    (nodes.root / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as files,  # short, for its sockets
        nodes.start("env", f"RAY_TMPDIR={files}", "python", "-c", NODES, stdout=subprocess.PIPE) as process,
    ):
        address, second_node = process.stdout.readline().split()
        yield address, psutil.Process(int(second_node))
        kill_tree(psutil.Process(process.pid))


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def is_training(node):
    with suppress(psutil.NoSuchProcess):
        return any("dermai-job-" in child.cwd() for child in node.children(recursive=True))


@pytest.mark.slow
def test_a_cluster_that_loses_a_node_gives_the_local_results(trained, cluster, tmp_path):
    (address, second_node), workspace = cluster, Workspace(tmp_path / "driver", **LOCAL)
    workspace.dermai("init")
    shutil.copy(trained.root / "params.yaml", workspace.root)
    workspace.set({"cluster.address": address})
    with workspace.start("dvc", "repro", stderr=subprocess.PIPE) as run:
        wait_for(lambda: is_training(second_node) or run.poll() is not None)
        kill_tree(second_node)
        errors = run.stderr.read()
        assert run.wait() == 0, errors
    assert errors.count("Sending") == errors.count("Sending 3 jobs") == 1
    assert not list((workspace.root / ".dermai/features").iterdir())
    for name in ("tl-a", "aetl-a", "tl-b"):
        ours, local = (item.table(f"reports/predictions/{name}.csv") for item in (workspace, trained))
        pd.testing.assert_frame_equal(ours.iloc[:, 3:], local.iloc[:, 3:], atol=0.01)
    workspace.set({"cluster.address": None})
    assert workspace.repro() == set()


def test_a_job_takes_one_gpu_with_its_cores_or_else_a_few_cores():
    assert _share([{"CPU": 4}, {"CPU": 64, "GPU": 8}, {"CPU": 24, "GPU": 4}]) == (6, 1)
    assert _share([{}, {"CPU": 64}]) == (4, 0)
    assert _share([{"CPU": 2}, {"CPU": 64}]) == (2, 0)
