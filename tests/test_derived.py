"""Backbones that start from a registered, fine-tuned trunk."""

import numpy as np
import pytest
from support import TINY, settings, write_photos

import dermai
from dermai.networks.onnx_graph import to_onnx
from dermai.networks.trunk import build_trunk

PARENT = "models:/dermai-tl-b/1"


@pytest.mark.parametrize(("architecture", "size"), [("tiny", 32), ("efficientnet_b0", 32), ("dinov2_small", 42)])
def test_a_saved_trunk_goes_back_into_keras_weight_for_weight(architecture, size, tmp_path):
    row = {"architecture": architecture, "input_size": size}
    saved = to_onnx(build_trunk(settings(seed=1, **row)))
    np.savez(tmp_path / "parent.trunk.npz", trunk=np.frombuffer(saved, np.uint8), origin="random")
    assert to_onnx(build_trunk(settings(weights=str(tmp_path / "parent.trunk.npz"), **row))) == saved


@pytest.mark.slow
def test_a_fine_tuned_trunk_starts_other_networks_and_is_never_scored_on_what_it_learned(workspace, tmp_path):
    old_images = workspace.save_images(tmp_path / "old", "train", 12)
    child = TINY | {"weights": PARENT, "heads": ["tl"], "int8": False}
    for row, message in (
        (child | {"weights": "models:/dermai-tl-a/1"}, "not a fine-tuned network"),
        (child | {"input_size": 48}, "input_size: 32"),
        (child, "give this row `folds: 1`"),
    ):
        workspace.set({"backbones": {"c": row}, "ensembles": {}, "tune.trials": 0})
        assert message in workspace.run("dvc", "repro", code=None).stderr
    workspace.set({"backbones.c.folds": 1})
    assert "train@c" in workspace.repro("train@c")

    workspace.dermai("init", "--data", write_photos(tmp_path / "clinic", 90, seed=7), "--new-split")
    workspace.set({"backbones": {"c": child, "d": child | {"mode": "finetune", "epochs": 1, "folds": 1}}})
    workspace.repro()
    parent, frozen, tuned = (dermai.load(ref, workspace.root) for ref in (PARENT, "tl-c", "tl-d"))
    np.testing.assert_allclose(frozen.embed(old_images), parent.embed(old_images), atol=0.05)
    assert not np.allclose(tuned.embed(old_images), frozen.embed(old_images), atol=0.05)
    known = [path for name in ("mel", "nv") for path in (old_images / name).glob("*.png")]
    with pytest.raises(ValueError, match="trained on every one"):
        frozen.evaluate(known, labels=[path.parent.name for path in known])
