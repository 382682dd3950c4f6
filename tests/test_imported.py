"""Trunks from timm and from a user's own ONNX file."""

import shutil
import sys

import numpy as np
import onnx
import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_sample_image
from support import REPOSITORY, Workspace, require_hub, settings

from dermai.catalogue import IMAGENET
from dermai.data.generated import sample_inputs
from dermai.errors import InputError
from dermai.networks.export import frozen_trunk

KERNEL = np.random.default_rng(0).normal(size=(12, 3, 8, 8)).astype("float32")
ENDINGS = {
    "map": [("Identity", {})],
    "channels last": [("Transpose", {"perm": [0, 2, 3, 1]})],
    "vector": [("GlobalAveragePool", {}), ("Flatten", {})],
    "tokens": [("Reshape", {}), ("Transpose", {"perm": [0, 2, 1]})],
}


def write_trunk(path, ending="map", opset=17):
    """Patches of 8 x 8 pixels, projected to 12 channels."""
    nodes = [helper.make_node("Conv", ["pixels", "kernel"], ["x0"], strides=[8, 8])]
    for step, (operator, attributes) in enumerate(ENDINGS[ending]):
        inputs = [f"x{step}", "shape"] if operator == "Reshape" else [f"x{step}"]
        nodes.append(helper.make_node(operator, inputs, [f"x{step + 1}"], **attributes))
    constants = [numpy_helper.from_array(KERNEL, "kernel"), numpy_helper.from_array(np.array([0, 12, 16]), "shape")]
    fed = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["n", 3, 32, 32])
    given = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "own", [fed], [given], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path)
    return str(path)


@pytest.mark.parametrize(("ending", "opset"), [*((name, 17) for name in ENDINGS), ("map", 11)])
def test_an_onnx_trunk_gives_its_own_features(tmp_path, ending, opset):
    trunk = frozen_trunk(settings(architecture=write_trunk(tmp_path / "own.onnx", ending, opset), weights="hub"))
    images = sample_inputs(32, 3)
    patches = ((images - IMAGENET.mean) / IMAGENET.deviation).reshape(3, 4, 8, 4, 8, 3)
    expected = np.einsum("nihjwc,kchw->nk", patches, KERNEL) / 16
    np.testing.assert_allclose(trunk.extract(images)["pooled"], expected, atol=0.02 * np.abs(expected).max())


def test_a_wrong_onnx_file_or_size_is_named(tmp_path):
    with pytest.raises(InputError, match="Mend input_size"):
        frozen_trunk(settings(architecture=write_trunk(tmp_path / "own.onnx"), weights="hub", input_size=64))
    (tmp_path / "text.onnx").write_text("not a network")
    with pytest.raises(InputError, match=r"text\.onnx cannot be run"):
        frozen_trunk(settings(architecture=str(tmp_path / "text.onnx"), weights="hub"))


TIMM_FEATURES = """
import sys, numpy, timm, torch
name, options = sys.argv[1], {"img_size": 224} if "vit" in sys.argv[1] else {}
model = timm.create_model(name, pretrained=True, num_classes=0, **options).eval()
pixels = (numpy.load("photo.npy") / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
numpy.save("expected.npy", model(torch.tensor(pixels).float().permute(2, 0, 1)[None]).detach().numpy()[0])
"""
WITHOUT_TORCH = """
import sys, numpy, dermai
sys.modules["torch"] = sys.modules["timm"] = sys.modules["keras"] = None
numpy.save("found.npy", dermai.load(sys.argv[1]).embed(numpy.load("photo.npy"))[0])
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vit_small_patch14_reg4_dinov2.lvd142m", "resnet18.a1_in1k"])
def test_a_timm_model_gives_timms_own_features_and_predicts_without_pytorch(tmp_path, name):
    require_hub()
    if not shutil.which("uv"):
        pytest.skip("needs uv, to install timm")
    workspace = Workspace(tmp_path / "workspace", DERMAI_BFLOAT16="0", XDG_CACHE_HOME=str(tmp_path / "cache"))
    workspace.environment |= {"UV_CACHE_DIR": Workspace(tmp_path).run("uv", "cache", "dir").stdout.strip()}
    workspace.environment |= {"HF_HUB_CACHE": HF_HUB_CACHE}
    with_timm = "uv", "run", "--project", REPOSITORY, "--isolated", "--extra", "timm"
    workspace.dermai("init", "--data", "generated", "--backbone", f"timm/{name}")
    workspace.set({"data.generated_lesions": 80, "train.depths": "last", "train.pooling": "mean", "train.views": 0})
    workspace.set({"train.framing": "centre", "train.white_balance": False})  # timm gets the photo as it is
    workspace.run(*with_timm, "dvc", "repro")
    np.save(workspace.root / "photo.npy", load_sample_image("flower.jpg")[100:324, 200:424])
    workspace.run(*with_timm, "python", "-c", TIMM_FEATURES, name)
    workspace.run(sys.executable, "-c", WITHOUT_TORCH, workspace.table("reports/leaderboard.csv")["model"][0])
    found, expected = (np.load(workspace.root / f"{file}.npy") for file in ("found", "expected"))
    np.testing.assert_allclose(found[-len(expected) :], expected, atol=2e-3)
