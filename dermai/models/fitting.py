"""The training loop, for heads on stored features and for whole networks alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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
from dermai.models.task import CURVE_NAMES, OnEpoch, Task

LOWEST_RATE = 0.2  # of `trunk_rate`, for the lowest layer that learns
WEIGHT_SIZES = (0.01, 0.25)  # so that weights near zero still learn, and the scales of norms do not race

Loader = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Course:
    load: Loader
    view: Callable[[np.ndarray, int], Any] | None = None
    """Fresh inputs for these rows at this step. With it, rows are drawn by their weights instead of weighted."""
    curve_images: int = 1024
    on_epoch: OnEpoch | None = None
    checkpoint: Path | None = None


class LayerwiseAdam(keras.optimizers.Adam):
    def __init__(self, *arguments: Any, factors: tuple[float, ...], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.factors = factors

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        super().update_step(gradient, variable, learning_rate * self.factors[self._get_variable_index(variable)])


def row_weights(task: Task, power: float) -> np.ndarray:
    """Rows x fold models: 0 where a model must not learn from a row, else that model's class weight."""
    labels = task.labels
    counts = np.eye(len(task.classes))[labels].T @ task.trains
    weights = task.trains * np.maximum(counts, 1)[labels] ** -power
    return (weights * task.trains.any(1).sum() / weights.sum(0)).astype(np.float32)


def predict(model: Any, load: Loader, rows: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    batches = (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
    return (np.asarray(model.predict_on_batch(inputs), np.float32) for inputs in map_images(load, batches))


def compile_model(
    model: Any, task: Task, settings: Train, trunk: Sequence[Any] = (), fused: bool = False, scaled: bool = False
) -> None:
    """`trunk` lists the variables that `trunk_rate` governs, from the bottom. `scaled` is for float16 gradients."""
    steps, rate = _steps(task, settings) * settings.epochs, settings.learning_rate
    if settings.schedule == "cosine":
        rate = keras.optimizers.schedules.CosineDecay(0.0, steps - steps // 20, 0, "cosine", rate, steps // 20 + 1)
    optimizer = keras.optimizers.Adam(rate, weight_decay=settings.weight_decay or None)
    if trunk and settings.trunk_rate:
        rates = settings.trunk_rate * np.geomspace(1, LOWEST_RATE, len(trunk))[::-1] / settings.learning_rate
        sizes = np.clip([np.sqrt(np.mean(variable.numpy() ** 2)) for variable in trunk], *WEIGHT_SIZES)
        factors = dict(zip(map(id, trunk), (rates * sizes).tolist(), strict=True))
        ordered = tuple(factors.get(id(variable), 1.0) for variable in model.trainable_variables)
        optimizer = LayerwiseAdam(rate, weight_decay=settings.weight_decay or None, factors=ordered)
        optimizer.exclude_from_weight_decay(trunk)
    if scaled:
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, jit_compile=fused or "auto")
    model.optimizer.build(model.trainable_variables)


def fit(model: Any, task: Task, settings: Train, name: str, course: Course) -> np.ndarray:
    """Train for a fixed number of epochs. The validation curves are only shown: they choose nothing."""
    weights, steps = row_weights(task, settings.class_weight_power), _steps(task, settings)
    targets = np.repeat(task.labels[:, None], weights.shape[1], axis=1)
    curves = _restore(model, course.checkpoint) if course.checkpoint and course.checkpoint.exists() else []

    def prepare(numbered: tuple[int, np.ndarray]) -> tuple[Any, ...]:
        step, rows = numbered
        if course.view:
            return course.view(rows, step), targets[rows]
        return course.load(rows), targets[rows], weights[rows]

    with progress(name, total=steps * settings.epochs, initial=steps * len(curves), unit="step") as bar:
        for epoch in range(len(curves), settings.epochs):
            order = _order(weights, bool(course.view), np.random.default_rng([settings.seed, epoch]))
            batches = map(np.sort, np.array_split(order, math.ceil(len(order) / settings.batch_size))[:steps])
            losses = []
            for batch in map_images(prepare, enumerate(batches, epoch * steps)):
                losses.append(float(model.train_on_batch(*batch)))
                if not math.isfinite(losses[-1]):
                    raise InputError(f"{name}: the loss is no longer a number. Lower learning_rate in params.yaml.")
                bar.update()
            curves.append([float(np.mean(losses)), *_validate(model, task, settings.batch_size, course)])
            if course.checkpoint:
                _save(model, curves, course.checkpoint)
            if course.on_epoch:
                course.on_epoch(name, epoch + 1, dict(zip(CURVE_NAMES, curves[-1], strict=True)))
    return np.array(curves)


def _steps(task: Task, settings: Train) -> int:
    rows = int(task.trains.any(1).sum())
    return min(math.ceil(rows / settings.batch_size), settings.max_steps or rows)


def _order(weights: np.ndarray, drawn: bool, random: np.random.Generator) -> np.ndarray:
    """An epoch's rows. Drawn ones are evenly spaced along the weights, so each comes about as often as it should."""
    rows = random.permutation(np.flatnonzero(weights.any(1)))
    if not drawn:
        return rows
    ends = np.cumsum(weights[rows, 0], dtype=float)
    return random.permutation(rows[np.searchsorted(ends, (np.arange(len(rows)) + 0.5) * ends[-1] / len(rows))])


def _validate(model: Any, task: Task, batch_size: int, course: Course) -> tuple[float, float]:
    rows = np.flatnonzero(task.validates.any(1))
    rows = rows[:: math.ceil(len(rows) / course.curve_images)]
    at, fold = np.nonzero(task.validates[rows])
    logits = np.concatenate(list(predict(model, course.load, rows, batch_size)))[at, fold]
    labels = task.labels[rows[at]]
    return float(-log_softmax(logits, 1)[np.arange(len(at)), labels].mean()), float(np.mean(logits.argmax(1) == labels))


def _state(model: Any) -> list[Any]:
    return [*model.variables, *model.optimizer.variables]  # with the dropout seeds, so a resumed run is the same


def _save(model: Any, curves: list[list[float]], path: Path) -> None:
    with replacing(path) as temporary:
        np.savez(temporary, *(variable.numpy() for variable in _state(model)), curves=curves)


def _restore(model: Any, path: Path) -> list[list[float]]:
    with np.load(path) as saved:
        for index, variable in enumerate(_state(model)):
            variable.assign(saved[f"arr_{index}"])
        return list(saved["curves"].tolist())
