"""Trunks in int8."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support import Workspace, require_hub, settings

from dermai.data.generated import sample_inputs
from dermai.inference.runtime import HAS_VNNI, Session
from dermai.networks import quantisation
from dermai.networks.export import frozen_trunk
from dermai.networks.precision import runs_in_int8

WITHOUT_VNNI = """
import pathlib, numpy
from dermai.inference.runtime import Session
numpy.save("pooled.npy", Session(pathlib.Path("trunk.onnx")).run_images(["pooled"], numpy.load("images.npy"))["pooled"])
"""


def error(found, expected):
    """As a share of how much the features differ between images."""
    return np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(0))


def test_auto_quantises_only_pretrained_trunks_that_gain():
    assert runs_in_int8(settings(architecture="resnet18", weights="hub", int8="auto")) == HAS_VNNI
    assert not runs_in_int8(settings(architecture="efficientnet_b0", weights="hub", int8="auto"))
    assert not runs_in_int8(settings(int8="auto"))
    assert runs_in_int8(settings(int8=True))


@pytest.mark.parametrize(
    "row",
    [
        {},
        pytest.param(
            {"architecture": "dinov2_small", "weights": "hub", "input_size": 70}, marks=pytest.mark.integration
        ),
    ],
)
def test_a_quantised_trunk_is_small_and_gives_the_same_features_with_any_processor_and_runtime(row, tmp_path):
    if row:
        require_hub()
    full = frozen_trunk(settings(int8=False, **row))
    small = frozen_trunk(settings(int8=True, **row))
    assert len(small.content) < 0.4 * len(full.content)
    assert small.content == frozen_trunk(settings(int8=True, **row)).content
    weights = map(numpy_helper.to_array, onnx.load(io.BytesIO(small.content)).graph.initializer)
    assert max(np.abs(values).max() for values in weights if values.dtype == np.int8) == 63

    images = sample_inputs(settings(**row).input_size, 12).astype(np.float32)
    expected = Session(small.content).run_images(["pooled"], images)["pooled"]
    assert error(expected, full.extract(images)["pooled"]) < 0.25
    assert error(onnxruntime.InferenceSession(small.content).run(["pooled"], {"input": images})[0], expected) < 0.2
    (tmp_path / "trunk.onnx").write_bytes(small.content)
    np.save(tmp_path / "images.npy", images)
    Workspace(tmp_path, ONEDNN_MAX_CPU_ISA="AVX2").run("python", "-c", WITHOUT_VNNI)
    assert error(np.load(tmp_path / "pooled.npy"), expected) < 0.2


def test_a_trunk_that_openvino_would_not_keep_in_integers_runs_in_float(monkeypatch):
    images = sample_inputs(32, 2)
    full = frozen_trunk(settings()).content

    def runs_in_float(content):
        fast, exact = (Session(content, exact).run_images(["pooled"], images)["pooled"] for exact in (False, True))
        return np.array_equal(fast, exact)

    assert runs_in_float(quantisation.quantise(full, images)) != HAS_VNNI
    monkeypatch.setattr(quantisation, "_is_heavy", lambda node, constants: node.op_type == "Conv")
    assert runs_in_float(quantisation.quantise(full, images))
