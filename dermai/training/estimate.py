"""Says what training will cost before it starts, and refuses work that the disk cannot hold."""

import time
from collections.abc import Sequence

import numpy as np

from dermai.console import notice
from dermai.files import require_room
from dermai.inference.runtime import HAS_BFLOAT16, HAS_VNNI
from dermai.training.jobs import Job
from dermai.training.task import Task
from dermai.workspace.paths import scratch

# Fitted to runs on two cores. Work is in billions of float32 operations at the speed of a large matrix product.
BFLOAT16_GAIN = 3
INT8_GAIN = 1.6  # on top of that
FORWARD_OVERHEAD = 0.8
TRAINING_FACTOR, TRAINING_OVERHEAD = 4.8, 3.5
DECODING = 0.3
SECONDS_A_JOB = 40
COPIES = 2  # a model's files lie in DVC's cache and in the MLflow store


def announce(jobs: Sequence[Job], task: Task, on_cluster: bool = False) -> None:
    if not jobs:
        return
    kept = sum(path.stat().st_size for path in scratch("features").iterdir())
    features = 0 if on_cluster else max(0, sum(_feature_bytes(job, task) for job in jobs) - kept)
    needed = features + COPIES * sum(map(_model_bytes, jobs))
    seconds = sum(_work(job, task) for job in jobs) / _speed() + SECONDS_A_JOB * len(jobs)
    duration = f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{seconds / 60:.0f} min"
    notice(
        f"Left to train: {', '.join(dict.fromkeys(job.name for job in jobs))}. About {needed / 1e9:.1f} GB of disk and "
        f"{duration} on this processor (less on a GPU or a cluster)."
    )
    require_room(needed, "Training")


def _speed() -> float:
    matrix = np.ones((1024, 1024), np.float32)
    times = []
    for _ in range(15):  # the first are slow, until the threads have spread over the cores
        start = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / 1e9 / min(times)


def _extracted(job: Job, task: Task) -> int:
    frozen = job.settings.mode == "frozen" or (job.settings.warm_start and job.columns == [0])
    return len(task.parents) + min(job.settings.views, len(task.split)) if frozen else 0


def _work(job: Job, task: Task) -> float:
    settings = job.settings
    architecture = settings.catalogue_row
    area = (settings.input_size / 224) ** 2
    gain = BFLOAT16_GAIN if HAS_BFLOAT16 and settings.weights != "random" else 1
    forward = area * (architecture.cost.gigaflops + FORWARD_OVERHEAD) / gain + DECODING
    is_quantised = HAS_VNNI and settings.mode == "frozen" and settings.asks_for_int8
    work = _extracted(job, task) * forward / (INT8_GAIN if is_quantised else 1)
    if settings.mode == "finetune":
        rows = int(task.trains[:, 0].sum())
        seen = settings.epochs * min(rows, (settings.max_steps or rows) * settings.batch_size)
        learning = min(1, (settings.stages or len(architecture.taps)) / len(architecture.taps))
        step = learning * area * (TRAINING_FACTOR * architecture.cost.gigaflops + TRAINING_OVERHEAD)
        work += seen * step / (gain if architecture.is_transformer else 1)
        work += (seen if settings.fresh_views else rows) * (1 - learning) * forward
        work += (len(task.parents) - rows) * forward
    return work


def _pooled(job: Job) -> int:
    return job.settings.catalogue_row.cost.channels * (4 if job.settings.pooling == "moments" else 1)


def _feature_bytes(job: Job, task: Task) -> float:
    cells = 25 * job.settings.catalogue_row.cost.channels / 4
    return _extracted(job, task) * (4 * _pooled(job) + 2 * cells)


def _model_bytes(job: Job) -> float:
    settings = job.settings
    projected = settings.mode == "frozen" or settings.warm_start
    widths = [settings.components if projected else _pooled(job), *settings.units]
    head = len(job.columns) * int(np.dot(widths[:-1], widths[1:]))
    if projected:
        head += _pooled(job) * settings.components
    return 1e6 * settings.catalogue_row.cost.megabytes + 4 * head * len(settings.heads)
