"""The training loop, for heads on stored features and for whole networks alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from dermai.config import Train
from dermai.console import progress
from dermai.errors import InputError
from dermai.files import replacing
from dermai.networks.framework import keras
from dermai.parallel import map_images
from dermai.training.feature_cache import is_whole_archive
from dermai.training.task import CURVE_NAMES, OnEpoch, Task

MIN_HEAD_STEPS = 300
LOWEST_RATE = 0.2  # of `trunk_rate`, for the lowest layer that learns
WEIGHT_SIZES = (0.01, 0.25)  # so that weights near zero still learn, and the scales of norms do not race

Loader = Callable[[np.ndarray], Any]


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    title: str
    load: Loader
    load_view: Callable[[np.ndarray, int], Any] | None = None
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


def predict(model: Any, load: Loader, rows: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    batches = (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
    return (np.asarray(model.predict_on_batch(inputs), np.float32) for inputs in map_images(load, batches))


def compile_model(
    model: Any,
    task: Task,
    settings: Train,
    *,
    trunk_variables: Sequence[Any] = (),
    use_xla: bool = False,
    scale_loss: bool = False,
) -> None:
    """`trunk_variables` are those that `trunk_rate` governs, from the bottom. `scale_loss` is for float16."""
    steps = _steps_per_epoch(task, settings) * settings.epochs
    rate = settings.learning_rate
    if settings.schedule == "cosine":
        warmup = steps // 20
        rate = keras.optimizers.schedules.CosineDecay(0.0, steps - warmup, warmup_target=rate, warmup_steps=warmup + 1)
    weight_decay = settings.weight_decay or None
    if trunk_variables and settings.trunk_rate:
        depth_factors = np.geomspace(1, LOWEST_RATE, len(trunk_variables))[::-1]
        sizes = np.clip([np.sqrt(np.mean(variable.numpy() ** 2)) for variable in trunk_variables], *WEIGHT_SIZES)
        factors = settings.trunk_rate / settings.learning_rate * depth_factors * sizes
        by_variable = dict(zip(map(id, trunk_variables), factors.tolist(), strict=True))
        ordered = tuple(by_variable.get(id(variable), 1.0) for variable in model.trainable_variables)
        optimizer = LayerwiseAdam(rate, weight_decay=weight_decay, factors=ordered)
        optimizer.exclude_from_weight_decay(trunk_variables)
    else:
        optimizer = keras.optimizers.Adam(rate, weight_decay=weight_decay)
    if scale_loss:
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, jit_compile=use_xla or "auto")
    model.optimizer.build(model.trainable_variables)


def fit(model: Any, task: Task, settings: Train, options: FitOptions) -> np.ndarray:
    """Train for a fixed number of epochs. The validation curves are only shown: they choose nothing."""
    weights = task.weights(settings)
    steps = _steps_per_epoch(task, settings)
    targets = np.repeat(task.labels[:, None], weights.shape[1], axis=1)
    curves = _restore(model, options.checkpoint) if options.checkpoint and is_whole_archive(options.checkpoint) else []

    def prepare(numbered: tuple[int, np.ndarray]) -> tuple[Any, ...]:
        step, rows = numbered
        if options.load_view:
            return options.load_view(rows, step), targets[rows]
        return options.load(rows), targets[rows], weights[rows]

    with progress(options.title, total=steps * settings.epochs, initial=steps * len(curves), unit="step") as bar:
        for epoch in range(len(curves), settings.epochs):
            random = np.random.default_rng([settings.seed, epoch])
            batches = islice(_batches(weights, settings.batch_size, bool(options.load_view), random), steps)
            losses = []
            for batch in map_images(prepare, enumerate(batches, epoch * steps)):
                losses.append(float(model.train_on_batch(*batch)))
                if not math.isfinite(losses[-1]):
                    raise InputError(
                        f"{options.title}: the loss is no longer a number. Lower learning_rate in params.yaml."
                    )
                bar.update()
            curves.append([float(np.mean(losses)), *_validate(model, task, settings.batch_size, options)])
            if options.checkpoint:
                _save(model, curves, options.checkpoint)
            if options.on_epoch:
                options.on_epoch(options.title, epoch + 1, dict(zip(CURVE_NAMES, curves[-1], strict=True)))
    return np.array(curves)


def _steps_per_epoch(task: Task, settings: Train) -> int:
    steps = math.ceil(task.trains.any(1).sum() / settings.batch_size)
    if settings.mode == "frozen":  # on a small set, an epoch goes over the images several times
        steps = max(steps, math.ceil(MIN_HEAD_STEPS / settings.epochs))
    return min(steps, settings.max_steps or steps)


def _batches(weights: np.ndarray, size: int, drawn: bool, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Pass after pass over the training rows.

    `drawn` rows are evenly spaced along the running sum of the weights, so each comes about as often as it should.
    """
    while True:
        rows = random.permutation(np.flatnonzero(weights.any(1)))
        if drawn:
            ends = np.cumsum(weights[rows, 0], dtype=float)
            marks = (np.arange(len(rows)) + 0.5) * ends[-1] / len(rows)
            rows = random.permutation(rows[np.searchsorted(ends, marks)])
        yield from map(np.sort, np.array_split(rows, math.ceil(len(rows) / size)))


def _validate(model: Any, task: Task, batch_size: int, options: FitOptions) -> tuple[float, float]:
    """The loss and the accuracy on a sample of the held-out rows, each by the fold model that held it out."""
    rows = np.flatnonzero(task.validates.any(1))
    rows = rows[:: math.ceil(len(rows) / options.curve_images)]
    positions, folds = np.nonzero(task.validates[rows])
    logits = np.concatenate(list(predict(model, options.load, rows, batch_size)))[positions, folds]
    labels = task.labels[rows[positions]]
    loss = -log_softmax(logits, 1)[np.arange(len(labels)), labels].mean()
    return float(loss), float(np.mean(logits.argmax(1) == labels))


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
