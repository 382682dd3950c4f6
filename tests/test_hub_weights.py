import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_sample_image
from support import require_hub, settings

from dermai.catalogue import ARCHITECTURES
from dermai.inference.runtime import Session
from dermai.networks.onnx_graph import to_onnx
from dermai.networks.trunk import build_trunk

EXPECTED = np.load(Path(__file__).parent / "fixtures/hub_features.npz")


def test_every_hub_backbone_has_reference_features():
    assert set(EXPECTED) == {name for name, row in ARCHITECTURES.items() if row.hub} - {"efficientnet_b7"}


@pytest.mark.parametrize("name", EXPECTED)
def test_hub_weights_are_pinned_to_a_commit(name):
    assert re.fullmatch("[0-9a-f]{40}", ARCHITECTURES[name].hub.revision)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.slow if "large" in name else pytest.mark.integration) for name in EXPECTED],
)
def test_import_matches_the_source_library(name):
    require_hub()
    photo = load_sample_image("flower.jpg")[None, :336:3, 150:486:3]
    trunk = Session(to_onnx(build_trunk(settings(architecture=name, weights="hub", input_size=112, depths="last"))))
    ours, theirs = trunk.run(["pooled"], input=photo)["pooled"][0], EXPECTED[name]
    assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) >= 0.9999
    np.testing.assert_allclose(ours, theirs, atol=2e-3)
