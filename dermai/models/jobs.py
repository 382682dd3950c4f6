"""Training as independent jobs. Each leaves a file for each head, so a killed run and a cluster use them alike."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dermai.config import Backbone, Head
from dermai.files import replacing, value_digest
from dermai.models.task import Fitted, FittedPart, Task
from dermai.stamps import code_stamp, weights_stamp
from dermai.workspace import scratch

NOVELTY = "novelty_"


@dataclass(frozen=True)
class Job:
    """One fine-tuned network, or all the heads and folds of a frozen trunk."""

    name: str
    settings: Backbone
    columns: list[int]
    """The task's fold models that it trains."""
    folder: Path

    def result(self, head: Head) -> Path:
        return self.folder / f"{head}-{self.columns[0]}.npz"

    @property
    def checkpoint(self) -> Path:
        return self.result(self.settings.heads[0]).with_suffix(".epoch.npz")

    @property
    def done(self) -> bool:
        return all(self.result(head).exists() for head in self.settings.heads)


def recipe_key(settings: Backbone, task: Task) -> str:
    """Covers all that a backbone's results depend on."""
    arrays = task.labels, task.trains, task.validates, task.test_rows
    return value_digest(
        settings.model_dump(),
        [pack.manifest["file"].tolist() for pack in (task.raw, task.copies)],
        [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays],
        code_stamp("train"),
        weights_stamp(settings),
    )[:16]


def plan(name: str, settings: Backbone, task: Task) -> list[Job]:
    folder = scratch("checkpoints") / f"{name}-{recipe_key(settings, task)}"
    columns = list(range(task.trains.shape[1]))
    if settings.mode == "frozen":
        return [Job(name, settings, columns, folder)]
    alone = [settings.model_copy(update={"heads": [head]}) for head in settings.heads]
    return [Job(name, recipe, [column], folder) for recipe in alone for column in columns]


def write_result(path: Path, fitted: Fitted) -> None:
    (part,) = fitted.parts
    with replacing(path) as temporary:
        np.savez(
            temporary,
            allow_pickle=False,
            logits=fitted.logits,
            curves=fitted.curves,
            trunk=np.frombuffer(part.trunk, np.uint8),
            head=np.frombuffer(part.head, np.uint8),
            keras_logits=part.keras_logits,
            **{NOVELTY + key: value for key, value in fitted.novelty.items()},
        )


def collect(jobs: Sequence[Job], head: Head) -> Fitted:
    """The fold models of finished jobs, side by side."""
    paths = [job.result(head) for job in jobs if head in job.settings.heads]

    def read(key: str) -> Iterator[np.ndarray]:
        for path in paths:
            with np.load(path) as result:
                yield result[key]

    with np.load(paths[0]) as first:
        novelty = {key.removeprefix(NOVELTY): first[key] for key in first if key.startswith(NOVELTY)}
    stored = zip(read("trunk"), read("head"), read("keras_logits"), strict=True)
    parts = (FittedPart(trunk.tobytes(), top.tobytes(), logits) for trunk, top, logits in stored)
    return Fitted(np.concatenate(list(read("logits")), axis=1), np.mean(list(read("curves")), 0), novelty, parts)
