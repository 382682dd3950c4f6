"""Trains one backbone's networks in the mode that its settings ask for."""

from collections.abc import Sequence
from dataclasses import replace

from dermai.config import Backbone, Head
from dermai.console import notice
from dermai.networks.device import describe_device
from dermai.networks.framework import keras
from dermai.training.finetune import train_finetuned
from dermai.training.frozen import train_frozen
from dermai.training.input_cache import InputCache
from dermai.training.jobs import Job, collect, plan, write_result
from dermai.training.task import Fitted, OnEpoch, Task


def train(name: str, settings: Backbone, task: Task, on_epoch: OnEpoch | None = None) -> dict[Head, Fitted]:
    """Jobs that a killed run or a cluster has finished are not run again. Their files stay until `jobs.discard`."""
    jobs = plan(name, settings, task)
    if waiting := [job for job in jobs if not job.done]:
        notice(describe_device())
        run_jobs(waiting, task, on_epoch)
    return {head: collect(jobs, head) for head in settings.heads}


def run_jobs(jobs: Sequence[Job], task: Task, on_epoch: OnEpoch | None = None) -> None:
    """Jobs of one backbone, which share what its frozen stages compute."""
    with InputCache(len(task.parents)) as cache:
        for job in jobs:
            own = replace(task, trains=task.trains[:, job.columns], validates=task.validates[:, job.columns])
            if job.settings.mode == "frozen":
                for head, fitted in train_frozen(job.name, job.settings, own):
                    write_result(job.result(head), fitted)
            else:
                write_result(job.result(job.settings.heads[0]), train_finetuned(job, own, cache, on_epoch))
                job.checkpoint.unlink()
            keras.utils.clear_session()
