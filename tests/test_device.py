"""GPUs and Keras's other back ends, as far as a machine without a GPU can check them."""

import os
import shutil

import pytest
from support import REPOSITORY, TINY, Workspace

from dermai.networks.device import describe_device
from dermai.networks.framework import HAS_GPU


def test_tf32_is_off_and_memory_grows():
    import tensorflow as tf

    assert not tf.config.experimental.tensor_float_32_execution_enabled()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


@pytest.mark.skipif(HAS_GPU, reason="needs a machine whose GPU cannot be reached")
def test_an_unused_gpu_is_named_with_the_reason(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA A10 (UUID: GPU-1)'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "The GPU NVIDIA A10 is not used: tensorflow cannot reach it" in describe_device()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert "CUDA_VISIBLE_DEVICES hides it" in describe_device()


@pytest.mark.slow
def test_fine_tuning_on_jax(tmp_path):
    if not shutil.which("uv"):
        pytest.skip("needs uv, to install JAX")
    workspace = Workspace(tmp_path, KERAS_BACKEND="jax")
    workspace.dermai("init")
    recipe = {"mode": "finetune", "epochs": 2, "folds": 1, "stages": 1, "warm_start": True, "trunk_rate": 0.003}
    workspace.set(
        {"data.generated_lesions": 150, "backbones": {"a": TINY | recipe | {"pooling": "moments"}}, "ensembles": {}}
    )
    workspace.run("uv", "run", "--project", REPOSITORY, "--with", "jax", "dvc", "repro", "evaluate")
    assert workspace.table("reports/leaderboard.csv")["val_auc"].min() > 0.7
