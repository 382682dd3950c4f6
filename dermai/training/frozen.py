"""Trains heads on a frozen trunk, which sees each image once for all heads and folds."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dermai.config import Backbone, Head, network_name
from dermai.networks.export import ExportedTrunk, frozen_trunk
from dermai.networks.framework import keras, ops
from dermai.networks.heads import build_head, head_inputs, with_projections
from dermai.networks.kernel import fit_kernel
from dermai.networks.onnx_graph import to_onnx
from dermai.networks.projection import Projection, fit_novelty, fit_projection, shrink_nuisance
from dermai.parallel import single_threaded_libraries
from dermai.training.feature_cache import Features, cached_features
from dermai.training.inputs import ModelInputs
from dermai.training.loop import FitOptions, compile_model, fit, predict
from dermai.training.task import Fitted, FittedPart, Task

CELL_COMPONENTS = 128
CELL_SAMPLE_IMAGES = 512
PREDICT_BATCH = 512


@dataclass(frozen=True)
class FittedHead:
    model: Any
    """From the trunk's own features to logits."""
    results: Fitted


def train_frozen(name: str, settings: Backbone, task: Task) -> Iterator[tuple[Head, Fitted]]:
    trunk = frozen_trunk(settings)
    for head, fitted in zip(settings.heads, fit_heads(name, settings, task, trunk), strict=True):
        yield head, replace(fitted.results, parts=[fitted_part(trunk, fitted.model)])


def fit_heads(name: str, settings: Backbone, task: Task, trunk: ExportedTrunk) -> Iterator[FittedHead]:
    inputs = ModelInputs(task, settings)
    rows = np.arange(len(task.parents))
    features = _features(trunk, inputs, rows, None, f"{name} features")

    sample, half = task.sample()
    pooled = features.read("pooled", sample)
    novelty = fit_novelty(pooled, half)
    # Chosen by their hashes, so that most stay the same as the data grows.
    viewed = task.training_rows[np.argsort(task.files[task.training_rows], kind="stable")[: settings.views]]
    if settings.views:
        views = _features(trunk, inputs, viewed, 0, f"{name} views").read("pooled")
        projection = fit_projection(np.concatenate([pooled, views]), settings.components)
        projections = {"pooled": shrink_nuisance(projection, views - features.read("pooled", viewed), pooled)}
    else:
        views = pooled[:0]
        projections = {"pooled": fit_projection(pooled, min(settings.components, len(pooled) // 2))}
    if "aetl" in settings.heads:
        projections["cells"] = _cell_projection(features, sample)
    projected = {key: features.read(key, reduce=projection) for key, projection in projections.items()}

    kernel = None
    kernel_logits: np.ndarray | float = 0.0
    if settings.kernel_share:  # it learns from the views too, each with its image's label and fold
        parents = np.concatenate([rows, viewed])
        examples = np.concatenate([projected["pooled"], projections["pooled"](views)])
        kernel = fit_kernel(examples, task.labels[parents], task.weights(settings)[parents], len(task.classes))
        kernel_logits = kernel.logits(projected["pooled"])

    for head in settings.heads:
        load = partial(_take_rows, {key: projected[key] for key in head_inputs(head)})
        keras.utils.set_random_seed(settings.seed)
        widths = {key: values.shape[-1] for key, values in projected.items()}
        trained = build_head(head, settings, widths, classes=len(task.classes), folds=task.trains.shape[1])
        model = keras.Model(trained.input, trained.output["logits"])
        compile_model(model, task, settings)
        curves = fit(model, task, settings, FitOptions(title=network_name(head, name), load=load))
        dense_logits = np.concatenate(list(predict(model, load, rows, PREDICT_BATCH)))
        logits = (1 - settings.kernel_share) * dense_logits + settings.kernel_share * kernel_logits
        whole = with_projections(trained, head, settings, projections, kernel)
        yield FittedHead(whole, Fitted(logits, curves, novelty, []))


def fitted_part(trunk: ExportedTrunk, head: Any) -> FittedPart:
    logits = head({key: trunk.probe_features[key] for key in head.input})["logits"]
    return FittedPart(trunk.content, to_onnx(head), ops.convert_to_numpy(logits)[0])


def _features(trunk: ExportedTrunk, inputs: ModelInputs, rows: np.ndarray, view: int | None, title: str) -> Features:
    def compute(positions: np.ndarray) -> dict[str, np.ndarray]:
        return trunk.extract(inputs.load(rows[positions], view))

    with single_threaded_libraries():
        return cached_features(hashlib.sha256(trunk.content).hexdigest(), inputs.keys(rows, view), compute, title)


def _cell_projection(features: Features, sample: np.ndarray) -> Projection:
    cells = features.read("cells", sample[:: len(sample) // CELL_SAMPLE_IMAGES + 1])
    return fit_projection(cells.reshape(-1, cells.shape[-1]), CELL_COMPONENTS)


def _take_rows(projected: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {key: values[rows] for key, values in projected.items()}
