"""Trains one backbone's networks in the mode that its settings ask for."""

import shutil
from collections.abc import Iterator

from dermai.config import Backbone, Head
from dermai.files import value_digest
from dermai.models.finetune import train_finetuned
from dermai.models.frozen import train_frozen
from dermai.models.task import Fitted, OnEpoch, Task
from dermai.stamps import code_stamp, weights_stamp
from dermai.workspace import scratch


def train(name: str, settings: Backbone, task: Task, on_epoch: OnEpoch | None = None) -> Iterator[tuple[Head, Fitted]]:
    if settings.mode == "frozen":
        yield from train_frozen(name, settings, task)
        return
    key = value_digest(
        settings.model_dump(),
        [pack.manifest["file"].tolist() for pack in (task.raw, task.copies)],
        [array.tolist() for array in (task.labels, task.trains, task.validates, task.test_rows)],
        code_stamp("train"),
        weights_stamp(settings),
    )
    checkpoints = scratch("checkpoints") / f"{name}-{key[:16]}"
    yield from train_finetuned(name, settings, task, checkpoints, on_epoch)
    shutil.rmtree(checkpoints)
