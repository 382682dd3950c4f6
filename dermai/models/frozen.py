"""Trains heads on a frozen trunk, which sees each image once for all heads and folds."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from dermai.config import Backbone, Head
from dermai.models.features import OUTPUTS, Extractor, Features, extract
from dermai.models.fitting import fit, predict
from dermai.models.framework import HAS_GPU, keras, ops
from dermai.models.heads import build_head, head_inputs, with_projections
from dermai.models.novelty import fit_novelty
from dermai.models.onnx_graph import to_onnx
from dermai.models.projection import Projection, fit_projection
from dermai.models.runtime import Session
from dermai.models.saved import probe_input
from dermai.models.task import Fitted, FittedPart, Task
from dermai.models.trunk import build_trunk

CELL_COMPONENTS = 128
CELL_SAMPLE_IMAGES = 512


def train_frozen(name: str, settings: Backbone, task: Task) -> Iterator[tuple[Head, Fitted]]:
    size = settings.input_size
    trunk = build_trunk(settings.architecture, settings.weights, size, settings.depths == "all", settings.seed)
    saved_trunk, probe = to_onnx(trunk), trunk(probe_input(size))
    run = keras_extractor(trunk) if HAS_GPU else partial(Session(saved_trunk).run_images, OUTPUTS)
    features = extract(run, hashlib.sha256(saved_trunk).hexdigest(), size, [task.raw, task.copies], f"{name} features")
    del trunk, run

    sample, half = task.sample()
    pooled = features.rows("pooled", sample)
    novelty = fit_novelty(pooled, half)
    projections = {"pooled": fit_projection(pooled, settings.components)}
    if "aetl" in settings.heads:
        cells = features.rows("cells", sample[:: len(sample) // CELL_SAMPLE_IMAGES + 1])
        projections["cells"] = fit_projection(cells.reshape(-1, cells.shape[-1]), CELL_COMPONENTS)
    projected = {key: _project(features, key, projection) for key, projection in projections.items()}

    def parts(head: Head, trained: Any) -> Iterator[FittedPart]:
        whole = with_projections(trained, head, settings, projections)
        logits = whole({key: probe[key] for key in head_inputs(head)})["logits"]
        yield FittedPart(saved_trunk, to_onnx(whole), ops.convert_to_numpy(logits)[0])

    for head in settings.heads:
        load = partial(_load, {key: projected[key] for key in head_inputs(head)})
        keras.utils.set_random_seed(settings.seed)
        widths = {key: values.shape[-1] for key, values in projected.items()}
        trained = build_head(head, widths, len(task.classes), task.trains.shape[1], settings)
        model = keras.Model(trained.input, trained.output["logits"])
        curves = fit(model, load, task, settings, f"{head}-{name}")
        logits = np.concatenate(list(predict(model, load, np.arange(len(task.parents)), settings.batch_size)))
        yield head, Fitted(logits, curves, novelty, parts(head, trained))


def keras_extractor(trunk: Any) -> Extractor:
    model = keras.Model(trunk.input, {key: trunk.output[key] for key in OUTPUTS})
    return lambda images: model.predict(images.astype(np.float32), batch_size=64, verbose=0)


def _project(features: Features, name: str, projection: Projection) -> np.ndarray:
    return np.concatenate([projection(block) for block in features.read(name)])


def _load(projected: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {key: values[rows] for key, values in projected.items()}
