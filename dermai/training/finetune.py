"""Fine-tunes a trunk with its head, for one fold."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dermai.config import Backbone, network_name
from dermai.console import progress
from dermai.inference.runtime import Session
from dermai.inference.saved import OUTPUTS
from dermai.networks.export import ExportedTrunk, Extractor, export_trunk
from dermai.networks.framework import HAS_GPU, keras, layers
from dermai.networks.heads import build_head, head_inputs
from dermai.networks.norms import fuse_norms
from dermai.networks.onnx_graph import to_onnx
from dermai.networks.precision import computing_in, runs_in_half, training_precision
from dermai.networks.projection import fit_novelty
from dermai.networks.trunk import build_trunk, frozen_edge
from dermai.training.feature_cache import CHUNK
from dermai.training.frozen import fit_heads, fitted_part
from dermai.training.input_cache import InputCache
from dermai.training.inputs import ModelInputs
from dermai.training.jobs import Job
from dermai.training.loop import FitOptions, compile_model, fit
from dermai.training.task import Fitted, OnEpoch, Task

NOVELTY_IMAGES = 2048
CURVE_IMAGES = 256
WARM_RECIPE = {
    "epochs": 12,
    "batch_size": 128,
    "learning_rate": 0.002,
    "weight_decay": 1.0,
    "schedule": "cosine",
    "kernel_share": 0,
}


def train_finetuned(job: Job, task: Task, cache: InputCache, on_epoch: OnEpoch | None = None) -> Fitted:
    """A killed job goes on from its last epoch."""
    settings = job.settings
    (head,) = settings.heads
    title = f"{network_name(head, job.name)} fold {job.columns[0]}"
    inputs = ModelInputs(task, settings)
    trunk = build_trunk(settings)
    top = _starting_head(job, task, export_trunk(trunk, settings))
    run_frozen_stages, upper = _split(trunk, settings)
    fuse_norms(upper)
    edge = [keras.Input(tensor.shape[1:]) for tensor in upper.inputs]
    features = upper(edge)
    model = keras.Model(edge, top({key: features[key] for key in head_inputs(head)})["logits"])

    def load_view(rows: np.ndarray, step: int) -> list[np.ndarray]:
        return _floats(run_frozen_stages(inputs.load(rows, view=step)))

    def load(rows: np.ndarray) -> list[np.ndarray]:
        return _floats(cache.read(rows, lambda missing: run_frozen_stages(inputs.load(missing))))

    options = FitOptions(
        title=title,
        load=load,
        load_view=load_view if settings.fresh_views else None,
        curve_images=CURVE_IMAGES,
        on_epoch=on_epoch,
        checkpoint=job.checkpoint,
    )
    precision = training_precision(settings.catalogue_row)
    with computing_in(upper, precision):
        compile_model(
            model,
            task,
            settings,
            trunk_variables=upper.trainable_variables,
            use_xla=settings.catalogue_row.is_transformer,  # XLA slows convolutions on a processor
            scale_loss=precision == "mixed_float16",
        )
        curves = fit(model, task, settings, options)

    exported = export_trunk(trunk, settings)
    part = fitted_part(exported, top)
    logits, novelty = _score(title, inputs, exported.extract, Session(part.head), is_first=job.columns == [0])
    return Fitted(logits, curves, novelty, [part])


def _starting_head(job: Job, task: Task, trunk: ExportedTrunk) -> Any:
    settings = job.settings
    if not settings.warm_start:
        widths = {key: values.shape[-1] for key, values in trunk.probe_features.items()}
        return build_head(settings.heads[0], settings, widths, classes=len(task.classes), folds=1)
    for layer in trunk.keras_model.layers:
        if isinstance(layer, layers.BatchNormalization):  # the head is fitted to these very statistics
            layer.trainable = False
    return next(fit_heads(job.name, settings.model_copy(update=WARM_RECIPE), task, trunk)).model


def _split(trunk: Any, settings: Backbone) -> tuple[Callable[[np.ndarray], list[np.ndarray]], Any]:
    """What computes the frozen stages, and the model of the rest. OpenVINO is the faster on a processor."""
    edge = [] if HAS_GPU else frozen_edge(trunk)
    upper = keras.Model(edge or [trunk.input], {key: trunk.output[key] for key in OUTPUTS})
    if not edge:
        return lambda images: [images], upper
    outputs = {f"edge{index}": tensor for index, tensor in enumerate(edge)}
    lower = Session(to_onnx(keras.Model(trunk.input, outputs), runs_in_half(settings)))
    return lambda images: list(lower.run_images(list(outputs), images).values()), upper


def _floats(arrays: list[np.ndarray]) -> list[np.ndarray]:
    return [np.ascontiguousarray(array, np.float32) for array in arrays]


def _score(
    title: str, inputs: ModelInputs, extract: Extractor, head: Session, is_first: bool
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Logits of the held-out rows. A network's first fold also models what is familiar."""
    task = inputs.task
    sample, half = task.sample(NOVELTY_IMAGES)
    held_out = np.union1d(np.flatnonzero(task.validates), task.test_rows)
    rows = np.union1d(held_out, sample) if is_first else held_out
    logits = np.full((len(task.parents), 1, len(task.classes)), np.nan, np.float32)
    pooled = []
    for chunk in progress(f"{title} scoring", np.array_split(rows, math.ceil(len(rows) / CHUNK))):
        features = extract(inputs.load(chunk))
        logits[chunk] = head.run(["logits"], **features)["logits"]
        pooled.append(features["pooled"][np.isin(chunk, sample)])
    return logits, fit_novelty(np.concatenate(pooled), half) if is_first else {}
