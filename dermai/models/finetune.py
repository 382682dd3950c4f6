"""Fine-tunes a trunk with its head, for one fold."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dermai.config import Backbone
from dermai.console import progress
from dermai.models.backbones import ARCHITECTURES
from dermai.models.features import CHUNK, Extractor
from dermai.models.feeding import RowStore
from dermai.models.fitting import Course, compile_model, fit
from dermai.models.framework import HAS_GPU, keras, layers
from dermai.models.frozen import extractor, fit_heads, fitted_part
from dermai.models.heads import build_head, head_inputs
from dermai.models.jobs import Job
from dermai.models.norms import fuse_norms
from dermai.models.novelty import fit_novelty
from dermai.models.precision import computing_in, training_precision, trunk_file
from dermai.models.runtime import Session
from dermai.models.saved import OUTPUTS
from dermai.models.task import Fitted, OnEpoch, Task
from dermai.models.trunk import frozen_edge, trunk_of

NOVELTY_IMAGES = 2048
CURVE_IMAGES = 256
WARM_RECIPE = {"epochs": 12, "batch_size": 128, "learning_rate": 0.002, "weight_decay": 1.0, "schedule": "cosine"}


def train_finetuned(job: Job, task: Task, store: RowStore, on_epoch: OnEpoch | None = None) -> Fitted:
    """A killed job goes on from its last epoch."""
    settings, (head,), size = job.settings, job.settings.heads, job.settings.input_size
    name, trunk = f"{head}-{job.name} fold {job.columns[0]}", trunk_of(settings)
    top = _starting_head(job, task, trunk)
    feed, upper = _split(trunk, settings)
    fuse_norms(upper)
    inputs = [keras.Input(tensor.shape[1:]) for tensor in upper.inputs]
    features = upper(inputs)
    model = keras.Model(inputs, top({key: features[key] for key in head_inputs(head)})["logits"])

    def view(rows: np.ndarray, step: int) -> list[np.ndarray]:
        return _floats(feed(task.views(rows, size, [settings.seed, step])))

    def load(rows: np.ndarray) -> list[np.ndarray]:
        return _floats(store.read(rows, lambda missing: feed(task.inputs(missing, size))))

    course = Course(load, view if settings.fresh_views else None, CURVE_IMAGES, on_epoch, job.checkpoint)
    precision = training_precision(ARCHITECTURES[settings.architecture])
    with computing_in(upper, precision):
        fused = ARCHITECTURES[settings.architecture].is_transformer  # XLA slows convolutions on a processor
        compile_model(model, task, settings, upper.trainable_variables, fused, precision == "mixed_float16")
        curves = fit(model, task, settings, name, course)

    part = fitted_part(trunk, trunk_file(trunk, settings), top)
    logits, novelty = _score(name, task, extractor(trunk, part.trunk), Session(part.head), size, job.columns == [0])
    return Fitted(logits, curves, novelty, [part])


def _starting_head(job: Job, task: Task, trunk: Any) -> Any:
    settings, (head,) = job.settings, job.settings.heads
    if not settings.warm_start:
        widths = {key: trunk.output[key].shape[-1] for key in head_inputs(head)}
        return build_head(head, widths, len(task.classes), 1, settings)
    for layer in trunk.layers:
        if isinstance(layer, layers.BatchNormalization):  # the head is fitted to these very statistics
            layer.trainable = False
    recipe = settings.model_copy(update=WARM_RECIPE)
    return next(fit_heads(job.name, recipe, task, trunk, trunk_file(trunk, settings)))[0]


def _split(trunk: Any, settings: Backbone) -> tuple[Callable[[np.ndarray], list[np.ndarray]], Any]:
    """What computes the frozen stages, and the model of the rest. OpenVINO is the faster on a processor."""
    edge = [] if HAS_GPU else frozen_edge(trunk)
    upper = keras.Model(edge or [trunk.input], {key: trunk.output[key] for key in OUTPUTS})
    if not edge:
        return lambda images: [images], upper
    outputs = {f"edge{index}": tensor for index, tensor in enumerate(edge)}
    lower = Session(trunk_file(keras.Model(trunk.input, outputs), settings))
    return lambda images: list(lower.run_images(list(outputs), images).values()), upper


def _floats(arrays: list[np.ndarray]) -> list[np.ndarray]:
    return [np.ascontiguousarray(array, np.float32) for array in arrays]


def _score(
    name: str, task: Task, run: Extractor, head: Session, size: int, first: bool
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Logits of the held-out rows. A network's first fold also models what is familiar."""
    sample, half = task.sample(NOVELTY_IMAGES)
    held_out = np.union1d(np.flatnonzero(task.validates), task.test_rows)
    rows = np.union1d(held_out, sample) if first else held_out
    logits, pooled = np.full((len(task.parents), 1, len(task.classes)), np.nan, np.float32), []
    for chunk in progress(f"{name} scoring", np.array_split(rows, -(-len(rows) // CHUNK))):
        features = run(task.inputs(chunk, size))
        logits[chunk] = head.run(["logits"], **features)["logits"]
        pooled.append(features["pooled"][np.isin(chunk, sample)])
    return logits, fit_novelty(np.concatenate(pooled), half) if first else {}
