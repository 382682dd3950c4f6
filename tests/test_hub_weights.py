from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_sample_image

from dermai.errors import InputError
from dermai.models.backbones import ARCHITECTURES
from dermai.models.onnx_graph import to_onnx
from dermai.models.runtime import Session
from dermai.models.trunk import build_trunk
from dermai.models.weights import weights_file

EXPECTED = np.load(Path(__file__).parent / "fixtures/hub_features.npz")


def test_every_hub_backbone_has_reference_features():
    assert set(EXPECTED) == {name for name, row in ARCHITECTURES.items() if row.hub} - {"efficientnet_b7"}


@pytest.mark.parametrize("name", EXPECTED)
def test_import_matches_the_source_library(name):
    try:
        weights_file(name, "hub")
    except InputError:
        pytest.skip("needs Hugging Face")
    photo = load_sample_image("flower.jpg")[None, :336:3, 150:486:3]
    trunk = Session(to_onnx(build_trunk(name, "hub", 112, all_depths=False)))
    ours, theirs = trunk.run(["pooled"], input=photo)["pooled"][0], EXPECTED[name]
    assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) >= 0.9999
    np.testing.assert_allclose(ours, theirs, atol=2e-3)
