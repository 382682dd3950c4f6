"""models/trained/BACKBONE: a backbone's networks with their held-out logits, and the key of what they came from."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dermai.config import Backbone, Config, Head, network_name
from dermai.files import read_json, write_json
from dermai.inference import segmenter
from dermai.inference.runtime import check_against_keras
from dermai.inference.saved import Network, Part, Record, is_intact, locator, pack_arrays, store
from dermai.training.feature_cache import is_whole_archive
from dermai.training.inputs import preprocessing_of
from dermai.training.jobs import recipe_key
from dermai.training.parents import parents_fingerprints
from dermai.training.task import CURVE_NAMES, Fitted, Task
from dermai.workspace.kept import RECIPE_FILE
from dermai.workspace.stamps import code_stamp, derived_file


class TrainedNetwork(Record):
    network: Network
    settings: dict[str, Any]
    curves: list[dict[str, float]]
    """For each epoch, the values of `CURVE_NAMES`."""


@dataclass(frozen=True)
class HeldOutLogits:
    rows: np.ndarray
    """The split's rows that were validated."""
    val: np.ndarray
    """Those rows x classes, each from the fold model that held it out."""
    test: np.ndarray
    """Test rows x fold models x classes."""


def read_trained(folder: Path, head: str) -> TrainedNetwork:
    return TrainedNetwork.model_validate(read_json(folder / f"{head}.json"))


def read_logits(folder: Path, head: str) -> HeldOutLogits:
    with np.load(folder / f"{head}.npz") as arrays:
        return HeldOutLogits(**arrays)


def write_trained(folder: Path, head: Head, settings: Backbone, task: Task, fitted: Fitted) -> None:
    backbone = folder.name
    parts = [
        Part(
            trunk=store(folder, f"{backbone}-trunk.onnx", part.trunk),
            head=store(folder, f"{network_name(head, backbone)}-head.onnx", part.head),
            keras_logits=part.keras_logits.tolist(),
        )
        for part in fitted.parts
    ]
    novelty = store(folder, f"{backbone}-novelty.npz", pack_arrays(**fitted.novelty))
    network = Network(**dict(preprocessing_of(settings)), parts=parts, novelty=novelty)
    if network.framing:
        shutil.copyfile(segmenter.PACKAGED, folder / segmenter.FILE)
    for path in parents_fingerprints(settings):
        shutil.copyfile(path, folder / path.name)
    check_against_keras(network, locator([folder]))
    rows, folds = np.nonzero(task.validates)
    np.savez(folder / f"{head}.npz", rows=rows, val=fitted.logits[rows, folds], test=fitted.logits[task.test_rows])
    recorded = settings.model_dump(exclude={"heads", "name"}) | {"head": head, "folds": fitted.logits.shape[1]}
    if settings.is_derived:
        with np.load(derived_file(settings.weights)) as parent:
            recorded["first_weights"] = str(parent["origin"])
    record = TrainedNetwork(
        network=network,
        settings=recorded,
        curves=[dict(zip(CURVE_NAMES, point, strict=True)) for point in fitted.curves.tolist()],
    )
    write_json(folder / f"{head}.json", record.model_dump())


def result_key(config: Config, name: str, task: Task) -> str:
    """Copies count by how they are drawn, not by their bytes, so a new JPEG encoder retrains nothing."""
    copies = task.copies.manifest["image_id"].tolist()
    drawing = (
        [config.augment.model_dump(), config.copies_follow_lesion, code_stamp("data.copies.draw_copies")]
        if copies
        else None
    )
    return recipe_key(config.backbones[name], task, [task.raw.manifest["file"].tolist(), copies, drawing])


def holds_results(folder: Path, key: str, settings: Backbone) -> bool:
    """Whether a folder has the results for this key, undamaged."""
    with suppress(OSError, ValueError):
        return read_json(folder / RECIPE_FILE) == {"key": key} and all(
            _is_whole(folder, head) for head in settings.heads
        )
    return False


def _is_whole(folder: Path, head: Head) -> bool:
    files = read_trained(folder, head).network.files()
    return is_whole_archive(folder / f"{head}.npz") and all(is_intact(folder / name) for name in files)
