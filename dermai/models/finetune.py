"""Fine-tunes a trunk with its head, one network for each head and fold."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dermai.config import Backbone, Head
from dermai.console import progress
from dermai.files import replacing
from dermai.models.fitting import CURVE_NAMES, fit, predict
from dermai.models.framework import keras, ops
from dermai.models.heads import build_head, head_inputs
from dermai.models.novelty import fit_novelty
from dermai.models.onnx_graph import to_onnx
from dermai.models.saved import probe_input
from dermai.models.task import Fitted, FittedPart, OnEpoch, Task
from dermai.models.trunk import build_trunk


def train_finetuned(
    name: str, settings: Backbone, task: Task, checkpoints: Path, on_epoch: OnEpoch | None = None
) -> Iterator[tuple[Head, Fitted]]:
    """`checkpoints` must be named for all that the result depends on. A killed run goes on from there."""
    for head in settings.heads:
        paths = [checkpoints / f"{head}-{fold}.npz" for fold in range(task.trains.shape[1])]
        logits, curves = [], []
        for fold, path in enumerate(paths):
            if not path.exists():
                alone = replace(task, trains=task.trains[:, [fold]], validates=task.validates[:, [fold]])
                _train_fold(f"{head}-{name} fold {fold}", head, settings, alone, path, on_epoch, fold == 0)
                keras.utils.clear_session()
            with np.load(path) as result:
                logits.append(result["logits"])
                curves.append(result["curves"])
        with np.load(paths[0]) as result:
            novelty = fit_novelty(result["pooled"], task.sample()[1])
        mean_curves = [dict(zip(CURVE_NAMES, point, strict=True)) for point in np.mean(curves, 0).tolist()]
        yield head, Fitted(np.concatenate(logits, axis=1), mean_curves, novelty, map(_read_part, paths))


def _train_fold(
    name: str, head: Head, settings: Backbone, task: Task, path: Path, on_epoch: OnEpoch | None, first: bool
) -> None:
    size = settings.input_size
    trunk = build_trunk(
        settings.architecture, settings.weights, size, settings.depths == "all", settings.seed, settings.stages
    )
    features = {key: trunk.output[key] for key in head_inputs(head)}
    top = build_head(head, {key: value.shape[-1] for key, value in features.items()}, len(task.classes), 1, settings)
    model = keras.Model(trunk.input, top(features)["logits"])

    def load(rows: np.ndarray) -> np.ndarray:
        return task.inputs(rows, size).astype(np.float32)

    def outputs(model: Any, rows: np.ndarray) -> np.ndarray:
        batches = predict(model, load, rows, settings.batch_size)
        return np.concatenate(list(progress(f"{name} scoring", batches, total=-(-len(rows) // settings.batch_size))))

    checkpoint = path.with_suffix(".epoch.npz")
    curves = fit(model, load, task, settings, name, on_epoch, checkpoint)
    rows = np.union1d(np.flatnonzero(task.validates), task.test_rows)
    logits = np.full((len(task.parents), 1, len(task.classes)), np.nan, np.float32)
    logits[rows] = outputs(model, rows)
    with replacing(path) as temporary:
        np.savez(
            temporary,
            logits=logits,
            curves=[list(point.values()) for point in curves],
            pooled=outputs(keras.Model(trunk.input, features["pooled"]), task.sample()[0]) if first else [],
            trunk=np.frombuffer(to_onnx(trunk), np.uint8),
            head=np.frombuffer(to_onnx(top), np.uint8),
            keras_logits=ops.convert_to_numpy(model(probe_input(size)))[0],
        )
    checkpoint.unlink()


def _read_part(path: Path) -> FittedPart:
    with np.load(path) as result:
        return FittedPart(result["trunk"].tobytes(), result["head"].tobytes(), result["keras_logits"])
