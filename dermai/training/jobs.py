"""Training as independent jobs. Each leaves a file for each head, so a killed run and a cluster use them alike."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dermai.config import Backbone, Head
from dermai.files import replacing, value_digest
from dermai.training.feature_cache import is_whole_archive
from dermai.training.task import Fitted, FittedPart, Task
from dermai.workspace.paths import scratch
from dermai.workspace.stamps import recipe_stamp, weights_stamp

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
        return all(is_whole_archive(self.result(head)) for head in self.settings.heads)


def recipe_key(settings: Backbone, task: Task, images: Any) -> str:
    """Covers all that a backbone's results depend on. `images` stands for the content of the task's rows."""
    arrays = task.labels, task.sources, task.trains, task.validates, task.test_rows
    array_digests = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
    return value_digest(recipe_stamp(settings), weights_stamp(settings), images, array_digests)[:16]


def plan(name: str, settings: Backbone, task: Task) -> list[Job]:
    folder = scratch("checkpoints") / f"{name}-{recipe_key(settings, task, task.files.tolist())}"
    columns = list(range(task.trains.shape[1]))
    if settings.mode == "frozen":
        return [Job(name, settings, columns, folder)]
    one_head_each = [settings.model_copy(update={"heads": [head]}) for head in settings.heads]
    return [Job(name, recipe, [column], folder) for recipe in one_head_each for column in columns]


def discard(jobs: Sequence[Job]) -> None:
    """Delete what these jobs left, once it is stored elsewhere."""
    for folder in {job.folder for job in jobs}:
        shutil.rmtree(folder, ignore_errors=True)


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


@dataclass(frozen=True)
class StoredParts(Sequence[FittedPart]):
    """Read one at a time: the studies never ask for them, and ten fine-tuned trunks are large."""

    paths: list[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        with np.load(self.paths[index]) as result:
            return FittedPart(result["trunk"].tobytes(), result["head"].tobytes(), result["keras_logits"])


def collect(jobs: Sequence[Job], head: Head) -> Fitted:
    """The fold models of finished jobs, side by side."""
    paths = [job.result(head) for job in jobs if head in job.settings.heads]
    logits = []
    curves = []
    novelty: dict[str, np.ndarray] = {}
    for path in paths:
        with np.load(path) as result:
            logits.append(result["logits"])
            curves.append(result["curves"])
            novelty |= {key.removeprefix(NOVELTY): result[key] for key in result if key.startswith(NOVELTY)}
    return Fitted(np.concatenate(logits, axis=1), np.mean(curves, axis=0), novelty, StoredParts(paths))
