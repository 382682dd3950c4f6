"""Trains heads on a frozen trunk, which sees each image once for all heads and folds."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dermai.config import Backbone, Head
from dermai.models.features import Extractor, Features, extract
from dermai.models.fitting import Course, compile_model, fit, predict
from dermai.models.framework import HAS_GPU, keras, ops
from dermai.models.heads import build_head, head_inputs, with_projections
from dermai.models.novelty import fit_novelty
from dermai.models.onnx_graph import to_onnx
from dermai.models.precision import trunk_file
from dermai.models.projection import Projection, fit_projection, play_down
from dermai.models.runtime import Session
from dermai.models.saved import OUTPUTS, probe_input
from dermai.models.task import Fitted, FittedPart, Task
from dermai.models.trunk import trunk_of

CELL_COMPONENTS = 128
CELL_SAMPLE_IMAGES = 512
PREDICT_BATCH = 512


def train_frozen(name: str, settings: Backbone, task: Task) -> Iterator[tuple[Head, Fitted]]:
    trunk = trunk_of(settings)
    saved_trunk = trunk_file(trunk, settings)
    for head, (top, fitted) in zip(settings.heads, fit_heads(name, settings, task, trunk, saved_trunk), strict=True):
        yield head, replace(fitted, parts=[fitted_part(trunk, saved_trunk, top)])


def fit_heads(
    name: str, settings: Backbone, task: Task, trunk: Any, saved_trunk: bytes
) -> Iterator[tuple[Any, Fitted]]:
    """Each head as a model of the trunk's features, with its results."""
    size, run = settings.input_size, extractor(trunk, saved_trunk)
    stored = partial(extract, run, hashlib.sha256(saved_trunk).hexdigest())
    rows = np.arange(len(task.parents))
    features = stored(partial(task.inputs, size=size), np.split(rows, [len(task.split)]), f"{name} features")

    sample, half = task.sample()
    pooled = features.rows("pooled", sample)
    novelty = fit_novelty(pooled, half)
    projections = {"pooled": fit_projection(pooled, settings.components)}
    if settings.views:
        chosen = np.unique(np.linspace(0, len(sample) - 1, settings.views).astype(int))
        views = stored(partial(task.views, size=size, seed=[settings.seed]), [sample[chosen]], f"{name} views")
        changes = np.concatenate(list(views.read("pooled"))) - pooled[chosen]
        projections["pooled"] = play_down(projections["pooled"], changes, pooled)
    del run, stored, pooled
    if "aetl" in settings.heads:
        cells = features.rows("cells", sample[:: len(sample) // CELL_SAMPLE_IMAGES + 1])
        projections["cells"] = fit_projection(cells.reshape(-1, cells.shape[-1]), CELL_COMPONENTS)
    projected = {key: _project(features, key, projection) for key, projection in projections.items()}

    for head in settings.heads:
        load = partial(_load, {key: projected[key] for key in head_inputs(head)})
        keras.utils.set_random_seed(settings.seed)
        widths = {key: values.shape[-1] for key, values in projected.items()}
        trained = build_head(head, widths, len(task.classes), task.trains.shape[1], settings)
        model = keras.Model(trained.input, trained.output["logits"])
        compile_model(model, task, settings)
        curves = fit(model, task, settings, f"{head}-{name}", Course(load))
        logits = np.concatenate(list(predict(model, load, rows, PREDICT_BATCH)))
        yield with_projections(trained, head, settings, projections), Fitted(logits, curves, novelty, [])


def fitted_part(trunk: Any, saved_trunk: bytes, top: Any) -> FittedPart:
    features = trunk(probe_input(trunk.input.shape[1]))
    logits = top({key: features[key] for key in top.input})["logits"]
    return FittedPart(saved_trunk, to_onnx(top), ops.convert_to_numpy(logits)[0])


def extractor(trunk: Any, saved_trunk: bytes) -> Extractor:
    return keras_extractor(trunk) if HAS_GPU else partial(Session(saved_trunk).run_images, OUTPUTS)


def keras_extractor(trunk: Any) -> Extractor:
    model = keras.Model(trunk.input, {key: trunk.output[key] for key in OUTPUTS})
    return lambda images: model.predict(images.astype(np.float32), batch_size=64, verbose=0)


def _project(features: Features, name: str, projection: Projection) -> np.ndarray:
    return np.concatenate([projection(block) for block in features.read(name)])


def _load(projected: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {key: values[rows] for key, values in projected.items()}
