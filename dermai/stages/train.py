"""Trains one backbone's networks on every fold, and stores them with their held-out logits."""

import numpy as np

from dermai.config import Config
from dermai.data.pack import Pack
from dermai.data.split import read_split
from dermai.files import write_json
from dermai.models.runtime import check_against_keras
from dermai.models.saved import Network, Part, locator, pack_arrays, store
from dermai.models.task import Task
from dermai.models.training import train
from dermai.workspace import AUGMENTED, RAW, SPLIT, TRAINED


def run(config: Config, name: str) -> None:
    settings, split, folder = config.backbones[name], read_split(SPLIT), TRAINED / name
    folds = [(split["fold"] == fold).to_numpy() for fold in range(settings.folds or config.split.folds)]
    task = Task.of_folds(Pack(RAW), Pack(AUGMENTED), split, folds)
    for head, fitted in train(name, settings, task, _show_live):
        parts = [
            Part(
                trunk=store(folder, f"{name}-trunk.onnx", part.trunk),
                head=store(folder, f"{head}-{name}-head.onnx", part.head),
                keras_logits=part.keras_logits.tolist(),
            )
            for part in fitted.parts
        ]
        novelty = store(folder, f"{name}-novelty.npz", pack_arrays(**fitted.novelty))
        network = Network(input_size=settings.input_size, parts=parts, novelty=novelty)
        check_against_keras(network, locator([folder]))
        rows, fold = np.nonzero(task.validates)
        np.savez(folder / f"{head}.npz", rows=rows, val=fitted.logits[rows, fold], test=fitted.logits[task.test_rows])
        recipe = settings.model_dump(exclude={"heads"}) | {"head": head, "folds": len(folds)}
        write_json(
            folder / f"{head}.json", {"network": network.model_dump(), "settings": recipe, "curves": fitted.curves}
        )


def _show_live(name: str, epoch: int, values: dict[str, float]) -> None:
    from dermai.tracking.live import log_epoch  # only fine-tuning pays for importing MLflow

    log_epoch(name, epoch, values)
