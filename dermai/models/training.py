"""Trains one backbone's networks in the mode that its settings ask for."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dermai.config import Backbone, Head
from dermai.models.feeding import RowStore
from dermai.models.finetune import train_finetuned
from dermai.models.framework import keras
from dermai.models.frozen import train_frozen
from dermai.models.jobs import Job, collect, plan, write_result
from dermai.models.task import Fitted, OnEpoch, Task


def train(name: str, settings: Backbone, task: Task, on_epoch: OnEpoch | None = None) -> Iterator[tuple[Head, Fitted]]:
    """Jobs that a killed run or a cluster has finished are not run again."""
    jobs = plan(name, settings, task)
    run_jobs([job for job in jobs if not job.done], task, on_epoch)
    for head in settings.heads:
        yield head, collect(jobs, head)
    shutil.rmtree(jobs[0].folder)


def run_jobs(jobs: Sequence[Job], task: Task, on_epoch: OnEpoch | None = None) -> None:
    """Jobs of one backbone, which share what its frozen stages compute."""
    with RowStore(len(task.parents)) as store:
        for job in jobs:
            own = replace(task, trains=task.trains[:, job.columns], validates=task.validates[:, job.columns])
            if job.settings.mode == "frozen":
                for head, fitted in train_frozen(job.name, job.settings, own):
                    write_result(job.result(head), fitted)
            else:
                write_result(job.result(job.settings.heads[0]), train_finetuned(job, own, store, on_epoch))
                job.checkpoint.unlink()
            keras.utils.clear_session()
