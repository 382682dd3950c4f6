"""Trains one backbone's networks on every fold, and stores them with their held-out logits."""

import numpy as np

from dermai.cluster import run_on_cluster
from dermai.config import Config
from dermai.data.pack import Pack
from dermai.data.split import read_split
from dermai.estimate import announce
from dermai.files import read_json, write_json
from dermai.models.jobs import Job, plan
from dermai.models.runtime import check_against_keras
from dermai.models.saved import Network, Part, locator, pack_arrays, store
from dermai.models.task import CURVE_NAMES, Fitted, Task
from dermai.models.training import train
from dermai.workspace import AUGMENTED, RAW, SPLIT, TRAINED

RECIPE_FILE = "recipe.json"


def run(config: Config, name: str) -> None:
    split, raw, copies = read_split(SPLIT), Pack(RAW), Pack(AUGMENTED)
    folds = [(split["fold"] == fold).to_numpy() for fold in range(config.split.folds)]
    tasks = {key: Task.of_folds(raw, copies, split, folds[: row.folds]) for key, row in config.backbones.items()}
    jobs = {key: plan(key, row, tasks[key]) for key, row in config.backbones.items()}
    waiting = [job for planned in jobs.values() for job in planned if not job.done and not _is_stored(job)]
    announce(waiting, tasks[name], on_cluster=bool(config.cluster.address))
    if config.cluster.address and waiting:  # DVC runs one stage at a time, so the first one sends the jobs of all
        run_on_cluster(config.cluster.address, waiting, Task.of_folds(raw, copies, split, folds))

    settings = config.backbones[name]
    for head, fitted in train(name, settings, tasks[name], _show_live):
        recipe = settings.model_dump(exclude={"heads"}) | {"head": head, "folds": fitted.logits.shape[1]}
        network = _store(name, head, fitted, tasks[name], settings.input_size)
        curves = [dict(zip(CURVE_NAMES, point, strict=True)) for point in fitted.curves.tolist()]
        write_json(
            TRAINED / name / f"{head}.json", {"network": network.model_dump(), "settings": recipe, "curves": curves}
        )
    write_json(TRAINED / name / RECIPE_FILE, jobs[name][0].folder.name)


def _is_stored(job: Job) -> bool:
    path = TRAINED / job.name / RECIPE_FILE
    return path.exists() and read_json(path) == job.folder.name


def _store(name: str, head: str, fitted: Fitted, task: Task, input_size: int) -> Network:
    folder = TRAINED / name
    parts = [
        Part(
            trunk=store(folder, f"{name}-trunk.onnx", part.trunk),
            head=store(folder, f"{head}-{name}-head.onnx", part.head),
            keras_logits=part.keras_logits.tolist(),
        )
        for part in fitted.parts
    ]
    novelty = store(folder, f"{name}-novelty.npz", pack_arrays(**fitted.novelty))
    network = Network(input_size=input_size, parts=parts, novelty=novelty)
    check_against_keras(network, locator([folder]))
    rows, fold = np.nonzero(task.validates)
    np.savez(folder / f"{head}.npz", rows=rows, val=fitted.logits[rows, fold], test=fitted.logits[task.test_rows])
    return network


def _show_live(name: str, epoch: int, values: dict[str, float]) -> None:
    from dermai.tracking.live import log_epoch  # only fine-tuning pays for importing MLflow

    log_epoch(name, epoch, values)
