from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support import settings

from dermai.data.generated import sample_inputs
from dermai.errors import InputError
from dermai.models.features import extract
from dermai.models.fitting import row_weights
from dermai.models.framework import keras
from dermai.models.frozen import keras_extractor, train_frozen
from dermai.models.onnx_graph import to_onnx
from dermai.models.projection import fit_projection, play_down, principal_axes
from dermai.models.runtime import Session
from dermai.models.saved import OUTPUTS
from dermai.models.trunk import build_trunk

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("mobilenet", "mobilenet"),
        ("efficientnet_b3", "efficientnet"),
        ("resnet101", "resnet"),
        pytest.param("nasnet_mobile", "nasnet", marks=SLOW),
        pytest.param("inception_v3", "inception_v3", marks=SLOW),
        pytest.param("densenet201", "densenet", marks=SLOW),
    ],
)
def test_a_weights_file_gives_kerass_own_features(name, module, tmp_path):
    """Through our scaling and ONNX, against `keras.applications` with its `preprocess_input`."""
    from dermai.models.backbones import ARCHITECTURES

    images = sample_inputs(75, 8).astype("float32")
    prepared = getattr(keras.applications, module).preprocess_input(images.copy())
    source = getattr(keras.applications, ARCHITECTURES[name].application)(
        include_top=False, weights=None, input_shape=(75, 75, 3)
    )
    for layer in source.layers:
        layer.momentum = 0.0
    source(prepared, training=True)
    source.save_weights(tmp_path / "own.weights.h5")
    trunk = build_trunk(name, str(tmp_path / "own.weights.h5"), 75, all_depths=False)
    ours = Session(to_onnx(trunk)).run_images(["pooled"], images)["pooled"]
    theirs = np.asarray(source(prepared))
    theirs = theirs.mean((1, 2))
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs - theirs.mean(0))


def test_a_wrong_weights_file_is_an_error_not_random_weights(tmp_path):
    for name, file in (("mobilenet", "bad.h5"), ("resnet18", "bad.safetensors")):
        (tmp_path / file).write_text("not weights")
        with pytest.raises(InputError, match=file):
            build_trunk(name, str(tmp_path / file), 32)


def test_the_gpu_extractor_equals_the_cpu_one():
    trunk, images = build_trunk("tiny", "random", 32), sample_inputs(32, 6)
    expected = Session(to_onnx(trunk)).run_images(OUTPUTS, images)
    for name, values in keras_extractor(trunk)(images).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-3)


def test_no_model_learns_from_its_fold_the_test_part_or_their_copies(task):
    folds = task.split["fold"].to_numpy()[task.parents]
    weights = row_weights(task, 0.5)
    assert len(task.parents) > len(task.split)
    for fold in range(2):
        assert ((weights[:, fold] > 0) == ~np.isin(folds, [fold, -1])).all()
    assert not task.validates[len(task.split) :].any()


def test_held_out_labels_cannot_reach_a_model_trained_beside_others(task):
    def logits(task):
        return next(train_frozen("a", settings(heads=["aetl"], epochs=2, views=40), task))[1].logits

    hidden = task.split["fold"].isin([0, -1])
    relabelled = task.split.assign(label=task.split["label"].mask(hidden, "nv"))
    before, after = logits(task), logits(replace(task, split=relabelled))
    np.testing.assert_allclose(before[:, 0], after[:, 0], atol=1e-4)
    assert np.abs(before[:, 1] - after[:, 1]).max() > 0.1


def test_features_are_reused_only_for_the_same_trunk_and_pixels(task):
    calls = []

    def run(images):
        calls.append(len(images))
        return {"pooled": images.mean((1, 2)), "cells": images[:, 0]}

    for digest, size in (("a", 16), ("a", 16), ("b", 16), ("a", 20)):
        extract(run, digest, partial(task.inputs, size=size), [np.arange(20)], "")
    assert len(calls) == 3


def test_moments_are_the_weighted_mean_and_deviations_in_keras_and_onnx():
    trunk, images = build_trunk("tiny", "random", 40, all_depths=False, moments=True), sample_inputs(40, 3)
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
    projection = play_down(fit_projection(features, 12), random.normal(size=(200, 1)) * nuisance, features)
    assert np.linalg.norm(nuisance @ projection.kernel) < 0.35 * np.linalg.norm(signal @ projection.kernel)
    assert projection(features).std() == pytest.approx(1, abs=0.01)
