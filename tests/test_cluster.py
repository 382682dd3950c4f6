"""A real Ray cluster of two nodes on loopback, each with one core."""

import shutil
import subprocess
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from support import Workspace, wait_for

from benchmarks.ray_nodes import LOCAL, kill_tree, two_nodes
from dermai.training.cluster import _share


@pytest.fixture
def cluster():
    with two_nodes() as nodes:
        yield nodes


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
