from dataclasses import replace

import numpy as np
import pytest
from support import settings

from dermai.data.generated import sample_inputs
from dermai.inference.runtime import Session
from dermai.inference.saved import probe_input
from dermai.networks.framework import keras, layers
from dermai.networks.norms import fuse_norms
from dermai.networks.trunk import build_trunk, frozen_edge
from dermai.training import finetune, input_cache
from dermai.training.input_cache import InputCache
from dermai.training.jobs import discard, plan
from dermai.training.loop import FitOptions, compile_model, fit
from dermai.training.runner import train

QUICK = {"mode": "finetune", "heads": ["aetl"], "epochs": 2, "max_steps": 2, "batch_size": 16}


@pytest.fixture
def fold(task):
    return replace(task, trains=task.trains[:, :1], validates=task.validates[:, :1])


def trained_with(task, on_epoch=None, **changes):
    recipe = settings(**QUICK | changes)
    (fitted,) = train("a", recipe, task, on_epoch).values()
    fitted = replace(fitted, parts=list(fitted.parts))
    discard(plan("a", recipe, task))
    return fitted


def test_frozen_stages_keep_their_weights_and_statistics():
    trunk = build_trunk(settings(stages=1))
    before = {layer.name: layer.get_weights() for layer in trunk.layers if layer.weights}
    model = keras.Model(trunk.input, trunk.output["pooled"])
    model.compile("adam", "mse")
    model.train_on_batch(sample_inputs(32, 4) / 2, np.ones((4, 192)))
    moved = {
        name for name, old in before.items() if not all(map(np.array_equal, old, trunk.get_layer(name).get_weights()))
    }
    assert moved == {name for name in before if name.startswith("layer2")}


def test_a_transformers_top_stage_is_its_last_three_blocks_and_reads_one_sequence():
    trunk = build_trunk(settings(architecture="dinov2_small", input_size=42, stages=1))
    learning = {layer.name.partition(".")[0] for layer in trunk.layers if layer.trainable_weights}
    assert learning == {"9", "10", "11"}
    assert [tensor.shape[1:] for tensor in frozen_edge(trunk)].count((10, 384)) == 1


def test_running_the_frozen_stages_apart_changes_no_result(fold, monkeypatch):
    apart = trained_with(fold, stages=1)
    monkeypatch.setattr(finetune, "HAS_GPU", True)  # which keeps the whole trunk in Keras
    np.testing.assert_allclose(apart.logits, trained_with(fold, stages=1).logits, atol=0.02)


@pytest.mark.parametrize("room", [0, 300, 10**6])
def test_stored_rows_equal_computed_ones_whatever_the_room(room, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(input_cache, "MAX_BYTES", room)
    random, computed = np.random.default_rng(room), []
    arrays = random.normal(size=(30, 2, 3)).astype("float32"), random.integers(0, 256, (30, 5), "uint8")

    def compute(rows):
        computed.extend(rows)
        return [array[rows] for array in arrays]

    with InputCache(30) as store:
        for _ in range(20):
            rows = random.permutation(30)[: random.integers(1, 12)]
            assert all(map(np.array_equal, store.read(rows, compute), (array[rows] for array in arrays)))
    assert (len(computed) == len(set(computed))) == (room == 10**6)


@pytest.mark.parametrize("changes", [{}, {"stages": 1, "warm_start": True, "fresh_views": True, "trunk_rate": 0.003}])
def test_fine_tuning_resumes_from_its_last_epoch(fold, changes):
    epochs = []

    def stop_once(name, epoch, values):
        epochs.append(epoch)
        if epochs == [1]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained_with(fold, stop_once, **changes)
    resumed = trained_with(fold, stop_once, **changes)
    assert epochs == [1, 2]
    np.testing.assert_allclose(resumed.logits, trained_with(fold, **changes).logits, atol=1e-5)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_learns_the_same_and_saves_full_precision(fold, monkeypatch, policy):
    changes = {"stages": 1, "pooling": "moments", "learning_rate": 0.0003, "heads": ["tl"]}
    full = trained_with(fold, **changes)
    monkeypatch.setattr(finetune, "training_precision", lambda _: policy)
    half = trained_with(fold, **changes)
    assert 0 < np.nanmax(np.abs(half.logits - full.logits)) < 0.1
    (part,) = half.parts
    features = Session(part.trunk).run(["pooled"], input=probe_input(32))
    np.testing.assert_allclose(
        Session(part.head).run(["logits"], **features)["logits"][0], part.keras_logits, atol=1e-4
    )


def linear_model(classes):
    pixels = keras.Input((4,))
    hidden = keras.layers.Dense(4, use_bias=False)(keras.layers.Dense(4, use_bias=False)(pixels))
    return keras.Model(pixels, keras.layers.Reshape((1, classes))(keras.layers.Dense(classes)(hidden)))


def test_a_trunk_weights_step_follows_its_size_and_depth(fold):
    model = linear_model(len(fold.classes))
    lowest, top, head, _ = model.trainable_variables
    lowest.assign(np.full((4, 4), 0.2))
    top.assign(np.full((4, 4), 0.05))
    recipe = settings(schedule="constant", learning_rate=0.01, trunk_rate=0.1, weight_decay=0.0)
    compile_model(model, fold, recipe, trunk_variables=[lowest, top])
    before = model.get_weights()
    model.train_on_batch(np.ones((2, 4)), np.zeros((2, 1)))
    steps = [
        np.median(np.abs(variable.numpy() - old)) for variable, old in zip((lowest, top, head), before, strict=False)
    ]
    assert steps == pytest.approx([0.1 * 0.2 * 0.2, 0.1 * 0.05, 0.01], rel=0.02)


def test_fresh_views_draw_training_rows_as_often_as_their_class_weighs(fold):
    model, drawn, recipe = linear_model(len(fold.classes)), [], settings(epochs=5, class_weight_power=1.0)

    def load(rows):
        return np.ones((len(rows), 4), "float32")

    compile_model(model, fold, recipe)
    fit(
        model,
        fold,
        recipe,
        FitOptions(title="", load=load, load_view=lambda rows, step: (drawn.extend(rows), load(rows))[1]),
    )
    assert fold.trains[drawn].all()
    assert np.bincount(fold.labels[drawn]) / len(drawn) == pytest.approx(1 / len(fold.classes), abs=0.02)


def test_the_training_loss_is_the_mean_over_the_epoch(fold):
    recipe = settings(mode="finetune", epochs=1, batch_size=8, learning_rate=1e-9, class_weight_power=0.0)
    keras.utils.set_random_seed(0)
    model, rows = linear_model(len(fold.classes)), np.flatnonzero(fold.trains)
    inputs = np.random.default_rng(0).normal(0, 5, (len(fold.labels), 4)).astype("float32")
    compile_model(model, fold, recipe)
    losses = keras.losses.sparse_categorical_crossentropy(fold.labels[rows], model(inputs[rows])[:, 0], True)
    assert fit(model, fold, recipe, FitOptions(title="", load=inputs.__getitem__))[0, 0] == pytest.approx(
        np.mean(losses), rel=0.01
    )


@pytest.mark.parametrize("scale", [True, False])
def test_fused_batch_norm_learns_what_the_plain_one_does(scale):
    random, states = np.random.default_rng(0), []
    images, targets = random.normal(3, 2, (2, 16, 8, 8, 4))
    for fused in (False, True):
        keras.utils.set_random_seed(0)
        pixels = keras.Input((8, 8, 4))
        model = keras.Model(pixels, layers.BatchNormalization(scale=scale, momentum=0.5)(layers.Dense(4)(pixels)))
        if fused:
            fuse_norms(model)
        model.compile(keras.optimizers.SGD(0.1), "mse")
        model.fit(images, targets, epochs=3, verbose=0)
        states.append(np.concatenate([values.ravel() for values in (*model.get_weights(), model(images).numpy())]))
    np.testing.assert_allclose(*states, rtol=0.003, atol=0.003)
    assert (states[0] != states[1]).any()
