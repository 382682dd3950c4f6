"""Runs training jobs on a Ray cluster. Code, images and weights travel with the jobs: no disk is shared."""

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dermai.console import notice, progress
from dermai.data.pack import Pack
from dermai.errors import InputError
from dermai.files import replacing
from dermai.networks.weights import weights_file
from dermai.training.jobs import Job
from dermai.training.task import Task
from dermai.workspace.paths import AUGMENTED, PACKAGE, RAW

CORES_A_JOB = 4
RETRIES = 5


def run_on_cluster(address: str, jobs: Sequence[Job], task: Task) -> None:
    """Each result is written as it arrives, so a stopped run keeps what was finished."""
    try:
        import ray
    except ImportError as error:
        raise InputError("cluster.address needs Ray. Install DermAI with its `ray` extra.") from error
    environment = {"py_modules": [str(PACKAGE)], "excludes": ["__pycache__"]}
    try:
        ray.init(address, runtime_env=environment, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Could not join the Ray cluster at cluster.address {address} ({error}).") from error
    try:
        cores, gpus = _share([node["Resources"] for node in ray.nodes() if node["Alive"]])
        share = f"{cores} cores and a GPU" if gpus else f"{cores} cores"
        notice(f"Sending {len(jobs)} jobs to the cluster, each with {share}")
        limits = dict.fromkeys(("DERMAI_CORES", "TF_NUM_INTRAOP_THREADS"), str(cores))
        remote = ray.remote(
            num_cpus=cores, num_gpus=gpus, max_calls=1, max_retries=RETRIES, runtime_env={"env_vars": limits}
        )(_work)
        send = cache(lambda path: ray.put(np.memmap(path, np.uint8, "r")))
        packs = {path: send(path) for folder in (RAW, AUGMENTED) for path in sorted(folder.glob("[!.]*"))}
        fields = ray.put({key: getattr(task, key) for key in ("split", "parents", "trains", "validates")})
        running = {}
        for job in jobs:
            files = dict(packs)
            settings = job.settings
            if weights := weights_file(settings):
                files[Path(weights.name)] = send(weights)
                key = "architecture" if settings.catalogue_row.family == "onnx" else "weights"
                settings = settings.model_copy(update={key: weights.name})
            running[remote.remote(replace(job, settings=settings, folder=Path("results")), fields, files)] = job
        for _ in progress("Training on the cluster", range(len(jobs)), unit="job"):
            (finished,), _ = ray.wait(list(running))
            job = running.pop(finished)
            for name, content in ray.get(finished).items():
                with replacing(job.folder / name) as temporary:
                    content.tofile(temporary)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        raise InputError(f"A job failed on the cluster: {cause}\nFinished jobs are kept for the next run.") from error
    finally:
        ray.shutdown()


def _share(nodes: Sequence[dict[str, float]]) -> tuple[int, int]:
    """The cores and GPUs of one job, such that every node that can work is used."""
    if per_gpu := [node.get("CPU", 0) // node["GPU"] for node in nodes if node.get("GPU")]:
        return max(1, int(min(per_gpu))), 1
    return int(min([CORES_A_JOB, *(node["CPU"] for node in nodes if node.get("CPU", 0) >= 1)])), 0


def _work(job: Job, fields: dict[str, Any], files: dict[Path, Any]) -> dict[str, np.ndarray]:
    import ray

    from dermai.training.runner import run_jobs

    os.environ.pop("DVC_ROOT", None)
    with tempfile.TemporaryDirectory(prefix="dermai-job-") as folder, chdir(folder):
        for path, content in files.items():
            with replacing(path) as temporary:
                ray.get(content).tofile(temporary)
        run_jobs([job], Task(raw=Pack(RAW), copies=Pack(AUGMENTED), **fields))
        return {path.name: np.fromfile(path, np.uint8) for path in job.folder.iterdir()}
