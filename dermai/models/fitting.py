"""The training loop, for heads on stored features and for whole networks alike."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from dermai.config import Train
from dermai.console import progress
from dermai.data.images import map_images
from dermai.errors import InputError
from dermai.files import replacing
from dermai.models.framework import keras
from dermai.models.task import Curves, OnEpoch, Task

CURVE_IMAGES = 1024
CURVE_NAMES = ("train_loss", "val_loss", "val_accuracy")

Loader = Callable[[np.ndarray], Any]


def row_weights(task: Task, power: float) -> np.ndarray:
    """Rows x fold models: 0 where a model must not learn from a row, else that model's class weight."""
    labels = task.labels
    counts = np.eye(len(task.classes))[labels].T @ task.trains
    weights = task.trains * np.maximum(counts, 1)[labels] ** -power
    return (weights * task.trains.any(1).sum() / weights.sum(0)).astype(np.float32)


def predict(model: Any, load: Loader, rows: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    batches = (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
    return (np.asarray(model.predict_on_batch(inputs), np.float32) for inputs in map_images(load, batches))


def fit(
    model: Any,
    load: Loader,
    task: Task,
    settings: Train,
    name: str,
    on_epoch: OnEpoch | None = None,
    checkpoint: Path | None = None,
) -> Curves:
    """Train for a fixed number of epochs. The validation curves are only shown: they choose nothing."""
    rows, weights = np.flatnonzero(task.trains.any(1)), row_weights(task, settings.class_weight_power)
    targets = np.repeat(task.labels[:, None], weights.shape[1], axis=1)
    steps = min(math.ceil(len(rows) / settings.batch_size), settings.max_steps or len(rows))
    _compile(model, settings, steps * settings.epochs)
    curves = _restore(model, checkpoint) if checkpoint and checkpoint.exists() else []

    with progress(name, total=steps * settings.epochs, initial=steps * len(curves), unit="step") as bar:
        for epoch in range(len(curves), settings.epochs):
            order = np.random.default_rng([settings.seed, epoch]).permutation(rows)
            batches = map(np.sort, islice(np.array_split(order, math.ceil(len(rows) / settings.batch_size)), steps))
            model.reset_metrics()
            losses = []
            for batch, inputs in map_images(lambda batch: (batch, load(batch)), batches):
                losses.append(float(model.train_on_batch(inputs, targets[batch], weights[batch])))
                bar.update()
            if not np.isfinite(losses).all():
                raise InputError(f"{name}: the loss is no longer a number. Lower learning_rate in params.yaml.")
            values = float(np.mean(losses)), *_validate(model, load, task, settings.batch_size)
            curves.append(dict(zip(CURVE_NAMES, map(float, values), strict=True)))
            if checkpoint:
                _save(model, curves, checkpoint)
            if on_epoch:
                on_epoch(name, epoch + 1, curves[-1])
    return curves


def _compile(model: Any, settings: Train, steps: int) -> None:
    rate = settings.learning_rate
    if settings.schedule == "cosine":
        rate = keras.optimizers.schedules.CosineDecay(0.0, steps - steps // 20, 0, "cosine", rate, steps // 20 + 1)
    optimizer = keras.optimizers.Adam(rate, weight_decay=settings.weight_decay or None)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.optimizer.build(model.trainable_variables)


def _validate(model: Any, load: Loader, task: Task, batch_size: int) -> tuple[float, float]:
    rows = np.flatnonzero(task.validates.any(1))
    rows = rows[:: math.ceil(len(rows) / CURVE_IMAGES)]
    at, fold = np.nonzero(task.validates[rows])
    logits, labels = np.concatenate(list(predict(model, load, rows, batch_size)))[at, fold], task.labels[rows[at]]
    return -log_softmax(logits, 1)[np.arange(len(at)), labels].mean(), np.mean(logits.argmax(1) == labels)


def _state(model: Any) -> list[Any]:
    return [*model.variables, *model.optimizer.variables]  # with the dropout seeds, so a resumed run is the same


def _save(model: Any, curves: Curves, path: Path) -> None:
    with replacing(path) as temporary:
        values = [variable.numpy() for variable in _state(model)]
        np.savez(temporary, *values, curves=[list(point.values()) for point in curves])


def _restore(model: Any, path: Path) -> Curves:
    with np.load(path) as saved:
        for index, variable in enumerate(_state(model)):
            variable.assign(saved[f"arr_{index}"])
        return [dict(zip(CURVE_NAMES, point, strict=True)) for point in saved["curves"].tolist()]
