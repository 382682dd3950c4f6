from dataclasses import replace

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from support import settings

from dermai.data.generated import sample_inputs
from dermai.errors import InputError
from dermai.inference.runtime import Session
from dermai.inference.saved import OUTPUTS
from dermai.networks import kernel, onnx_graph
from dermai.networks.export import frozen_trunk, keras_extractor
from dermai.networks.framework import keras, layers
from dermai.networks.onnx_graph import to_onnx
from dermai.networks.projection import fit_projection, principal_axes, shrink_nuisance
from dermai.networks.trunk import build_trunk
from dermai.training.feature_cache import cached_features
from dermai.training.frozen import train_frozen
from dermai.training.inputs import ModelInputs

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("mobilenet", "mobilenet"),
        ("efficientnet_b0", "efficientnet"),
        pytest.param("resnet101", "resnet", marks=pytest.mark.integration),
        pytest.param("nasnet_mobile", "nasnet", marks=SLOW),
        pytest.param("inception_v3", "inception_v3", marks=SLOW),
        pytest.param("densenet201", "densenet", marks=SLOW),
    ],
)
def test_a_weights_file_gives_kerass_own_features(name, module, tmp_path):
    """Through our scaling and ONNX, against `keras.applications` with its `preprocess_input`."""
    from dermai.catalogue import ARCHITECTURES

    images = sample_inputs(75, 8).astype("float32")
    prepared = getattr(keras.applications, module).preprocess_input(images.copy())
    source = getattr(keras.applications, ARCHITECTURES[name].application)(
        include_top=False, weights=None, input_shape=(75, 75, 3)
    )
    for layer in source.layers:
        layer.momentum = 0.0
    source(prepared, training=True)
    source.save_weights(tmp_path / "own.weights.h5")
    trunk = build_trunk(
        settings(architecture=name, weights=str(tmp_path / "own.weights.h5"), input_size=75, depths="last")
    )
    ours = Session(to_onnx(trunk)).run_images(["pooled"], images)["pooled"]
    theirs = np.asarray(source(prepared))
    theirs = theirs.mean((1, 2))
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs - theirs.mean(0))


def test_a_wrong_weights_file_is_an_error_not_random_weights(tmp_path):
    for name, file in (("mobilenet", "bad.h5"), ("resnet18", "bad.safetensors")):
        (tmp_path / file).write_text("not weights")
        with pytest.raises(InputError, match=file):
            build_trunk(settings(architecture=name, weights=str(tmp_path / file)))


def test_the_gpu_extractor_equals_the_cpu_one():
    trunk, images = build_trunk(settings()), sample_inputs(32, 6)
    expected = Session(to_onnx(trunk)).run_images(OUTPUTS, images)
    for name, values in keras_extractor(trunk)(images).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-3)


def test_no_model_learns_from_its_fold_the_test_part_or_their_copies(task):
    folds = task.split["fold"].to_numpy()[task.parents]
    weights = task.weights(settings())
    assert len(task.parents) > len(task.split)
    for fold in range(2):
        assert ((weights[:, fold] > 0) == ~np.isin(folds, [fold, -1])).all()
    assert not task.validates[len(task.split) :].any()


@pytest.mark.parametrize("head", [{"heads": ["aetl"], "kernel_share": 0.0}, {"heads": ["tl"], "kernel_share": 0.7}])
def test_held_out_labels_cannot_reach_a_model_trained_beside_others(task, head):
    def logits(task):
        return next(train_frozen("a", settings(epochs=2, views=40, **head), task))[1].logits

    hidden = task.split["fold"].isin([0, -1])
    relabelled = task.split.assign(label=task.split["label"].mask(hidden, "nv"))
    before, after = logits(task), logits(replace(task, split=relabelled))
    np.testing.assert_allclose(before[:, 0], after[:, 0], atol=1e-4)
    assert np.abs(before[:, 1] - after[:, 1]).max() > 0.1


def test_features_are_reused_image_by_image_for_the_same_trunk_and_input(task, tmp_path):
    def computed(digest, rows, size=16, view=None):
        inputs, asked = ModelInputs(task, settings(input_size=size)), []

        def compute(positions):
            asked.extend(positions)
            images = inputs.load(rows[positions], view)
            return {"pooled": images.mean((1, 2)), "cells": images[:, 0]}

        features = cached_features(digest, inputs.keys(rows, view), compute, "")
        np.testing.assert_allclose(features.read("pooled"), inputs.load(rows, view).mean((1, 2)), rtol=1e-6)
        return len(asked)

    rows = np.arange(20)
    assert [computed("a", rows), computed("a", rows[::-1]), computed("a", np.arange(1, 23))] == [20, 0, 3]
    assert [computed("b", rows), computed("a", rows, size=20), computed("a", rows, view=0)] == [20, 20, 20]
    for path in (tmp_path / ".dermai/features").iterdir():
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2] + bytes(64) + content[len(content) // 2 + 64 :])
    assert computed("a", rows) == 20


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Conv2D(6, 3, padding="same", dilation_rate=2),
        lambda: layers.Conv2D(6, 3, 2, padding="same", groups=2),
        lambda: layers.DepthwiseConv2D(3, dilation_rate=2, depth_multiplier=2),
        lambda: layers.SeparableConv2D(5, 3, padding="same", dilation_rate=3, depth_multiplier=2),
        lambda: layers.UpSampling2D(),
        lambda: layers.UpSampling2D(interpolation="bilinear"),
    ],
)
def test_a_converted_layer_computes_what_keras_does(make):
    inputs, images = keras.Input((10, 10, 4)), np.random.default_rng(0).normal(size=(1, 10, 10, 4)).astype("float32")
    model = keras.Model(inputs, {"out": make()(inputs)})
    found = Session(to_onnx(model)).run(["out"], input=images)["out"]
    np.testing.assert_allclose(found, model(images)["out"], atol=1e-4)


def test_a_network_that_does_not_convert_is_refused_before_training(monkeypatch):
    monkeypatch.setitem(onnx_graph._CONVERTERS, "ReLU", lambda graph, layer, value: value)
    with pytest.raises(InputError, match="does not convert"):
        frozen_trunk(settings())
    monkeypatch.delitem(onnx_graph._CONVERTERS, "ReLU")
    with pytest.raises(InputError, match="converts no ReLU"):
        frozen_trunk(settings())


def test_moments_are_the_weighted_mean_and_deviations_in_keras_and_onnx():
    trunk, images = build_trunk(settings(input_size=40, depths="last", pooling="moments")), sample_inputs(40, 3)
    outputs = Session(to_onnx(trunk)).run_images(["pooled", "map0"], images)
    cells, bell = outputs["map0"].reshape(3, 25, -1), np.exp(-0.5 * (np.linspace(-0.4, 0.4, 5) / 0.15) ** 2)
    window = np.outer(bell, bell).ravel()
    centre = np.average(cells, 1, window)
    spread = np.sqrt(np.average((cells - centre[:, None]) ** 2, 1, window))
    for pooled in (outputs["pooled"], trunk(images.astype("float32"))["pooled"]):
        np.testing.assert_allclose(pooled, np.hstack([cells.mean(1), centre, spread, cells.std(1)]), atol=3e-3)


@pytest.mark.parametrize("seed", range(3))
def test_lesser_principal_axes_are_found_beside_a_far_larger_one(seed):
    random, deviations = np.random.default_rng(seed), np.r_[1000, np.geomspace(1, 0.01, 59)]
    rotation = np.linalg.qr(random.normal(size=(60, 60)))[0]
    features = (random.normal(size=(2000, 60)) * deviations @ rotation).astype("float32")
    assert principal_axes(features, 10)[1] == pytest.approx(deviations[:10], rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_what_changes_between_views_is_played_down(seed):
    random = np.random.default_rng(seed)
    features, (nuisance, signal) = random.normal(size=(2000, 12)), np.linalg.qr(random.normal(size=(12, 2)))[0].T
    projection = shrink_nuisance(fit_projection(features, 12), random.normal(size=(200, 1)) * nuisance, features)
    assert np.linalg.norm(nuisance @ projection.kernel) < 0.35 * np.linalg.norm(signal @ projection.kernel)
    assert projection(features).std() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("most_rows", [1000, 60])
def test_the_kernel_head_is_weighted_kernel_ridge_regression(monkeypatch, most_rows):
    monkeypatch.setattr(kernel, "MOST_ROWS", most_rows)
    random = np.random.default_rng(0)
    labels, weights = np.arange(200) % 3, random.uniform(0.5, 1.5, 200) * (np.arange(200) < 120)
    features = (random.normal(size=(200, 8)) + 2 * np.eye(8)[labels]).astype("float32")
    found = kernel.fit_kernel(features, labels, weights[:, None], 3).logits(features)[120:, 0] / kernel.LOGIT_SCALE
    unit, targets = features / np.linalg.norm(features, axis=1, keepdims=True), np.eye(3)[labels[:120]]
    shares = np.average(targets, 0, weights[:120])
    reference = KernelRidge(alpha=0.2, kernel="rbf", gamma=0.5)
    expected = (
        reference.fit(unit[:120], targets - shares, weights[:120] / weights[:120].mean()).predict(unit[120:]) + shares
    )
    assert np.abs(found - expected).mean() < (1e-4 if most_rows == 1000 else 0.05)


def test_a_small_source_weighs_more_than_its_share(task):
    task.raw.manifest["source"] = np.where(np.arange(len(task.split)) % 10, "large", "small")
    try:
        weights = task.weights(settings(class_weight_power=0.0, source_weight_power=1.0))[:, 0]
    finally:
        del task.raw.manifest["source"]
    assert np.bincount(task.sources, weights) / weights.sum() == pytest.approx([0.5, 0.5])
