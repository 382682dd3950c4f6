from dataclasses import replace

import numpy as np
import pytest
from support import TINY

from dermai.config import Backbone, load_config
from dermai.data.generated import sample_inputs
from dermai.data.pack import Pack
from dermai.data.split import read_split
from dermai.errors import InputError
from dermai.init import PIPELINES
from dermai.models.features import OUTPUTS, extract
from dermai.models.finetune import train_finetuned
from dermai.models.fitting import row_weights
from dermai.models.framework import keras
from dermai.models.frozen import keras_extractor, train_frozen
from dermai.models.onnx_graph import to_onnx
from dermai.models.runtime import Session
from dermai.models.task import Task
from dermai.models.trunk import build_trunk

SLOW = pytest.mark.slow


def settings(**changes):
    return Backbone(**load_config(PIPELINES / "params.yaml").train.model_dump() | TINY | changes)


@pytest.fixture
def task(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    split = read_split(trained.root / "data/split.csv")
    packs = Pack(trained.root / "data/raw"), Pack(trained.root / "data/augmented")
    return Task.of_folds(*packs, split, [(split["fold"] == fold).to_numpy() for fold in range(2)])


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
    ours = Session(to_onnx(trunk)).run(["pooled"], input=images)["pooled"]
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
        return next(train_frozen("a", settings(heads=["aetl"], epochs=2), task))[1].logits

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
        extract(run, digest, size, [task.copies], "")
    assert len(calls) == 3


def test_frozen_stages_keep_their_weights_and_statistics():
    trunk = build_trunk("tiny", "random", 32, stages=1)
    before = {layer.name: layer.get_weights() for layer in trunk.layers if layer.weights}
    model = keras.Model(trunk.input, trunk.output["pooled"])
    model.compile("adam", "mse")
    model.train_on_batch(sample_inputs(32, 4) / 2, np.ones((4, 192)))
    moved = {
        name for name, old in before.items() if not all(map(np.array_equal, old, trunk.get_layer(name).get_weights()))
    }
    assert moved == {name for name in before if name.startswith("layer2")}


def test_a_transformers_top_stage_is_its_last_three_blocks():
    trunk = build_trunk("dinov2_small", "random", 42, all_depths=False, stages=1)
    learning = {layer.name.partition(".")[0] for layer in trunk.layers if layer.trainable_weights}
    assert learning == {"9", "10", "11"}


def test_fine_tuning_resumes_from_its_last_epoch(task, tmp_path):
    alone = replace(task, trains=task.trains[:, :1], validates=task.validates[:, :1])
    recipe, epochs = settings(mode="finetune", heads=["aetl"], epochs=2, max_steps=2), []

    def stop_once(name, epoch, values):
        epochs.append(epoch)
        if epochs == [1]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        next(train_finetuned("a", recipe, alone, tmp_path / "stopped", stop_once))
    resumed = next(train_finetuned("a", recipe, alone, tmp_path / "stopped", stop_once))[1]
    whole = next(train_finetuned("a", recipe, alone, tmp_path / "whole"))[1]
    assert epochs == [1, 2]
    np.testing.assert_allclose(resumed.logits, whole.logits, atol=1e-5)
