"""Logs a run once, however often it is asked for and wherever a process was killed."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Dataset, Metric, Param, Run, RunTag

from dermai.files import value_digest
from dermai.tracking.store import experiment_id

KEY = "dermai.key"
"""The hash of what a run stands for. It is set last, so a run without it is half written."""
PENDING = "dermai.pending"


class Experiment:
    def __init__(self, client: MlflowClient, name: str) -> None:
        self.client, self.id = client, experiment_id(client, name)
        page = client.search_runs([self.id])
        runs = list(page)
        while page.token:
            page = client.search_runs([self.id], page_token=page.token)
            runs += page
        self.runs: dict[str, Run] = {run.data.tags[KEY]: run for run in runs if KEY in run.data.tags}
        self._unfinished = [run for run in runs if PENDING in run.data.tags and KEY not in run.data.tags]

    @contextmanager
    def new_run(self, key: str, name: str, tags: Mapping[str, Any], seconds: float = 0) -> Iterator[str]:
        """`seconds` is how long the work took that the run stands for. It counts towards the run's duration."""
        for run in self._unfinished:
            if run.data.tags[PENDING] == key:
                self.client.delete_run(run.info.run_id)
        start = int((time.time() - seconds) * 1000)
        run_id = self.client.create_run(self.id, start, {**tags, PENDING: key}, name).info.run_id
        yield run_id
        self.client.set_terminated(run_id)
        self.client.set_tag(run_id, KEY, key)
        self.client.delete_tag(run_id, PENDING)
        self.runs[key] = self.client.get_run(run_id)


def metric_name(text: str) -> str:
    """MLflow takes few characters in a name. The hash keeps two altered names apart."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", text)[:100]
    return safe if safe == text else f"{safe}_{value_digest(text)[:4]}"


def log(
    client: MlflowClient,
    run_id: str,
    metrics: Mapping[str, float | Sequence[float]],
    params: Mapping[str, Any] | None = None,
    tags: Mapping[str, Any] | None = None,
    *,
    model_id: str | None = None,
    dataset: Dataset | None = None,
) -> None:
    """A sequence is a curve, whose steps count from 1. Undefined figures are left out.

    With `model_id`, the metrics also appear on that logged model's page.
    """
    now = int(time.time() * 1000)
    links = {"dataset_name": dataset.name, "dataset_digest": dataset.digest} if dataset else {}
    points = [
        Metric(metric_name(name), float(value), now, step, model_id=model_id, **links)
        for name, values in metrics.items()
        for step, value in enumerate(np.atleast_1d(values), np.ndim(values))
        if np.isfinite(value)
    ]
    client.log_batch(
        run_id,
        points,
        [Param(name, str(value)) for name, value in (params or {}).items()],
        [RunTag(name, str(value)) for name, value in (tags or {}).items()],
    )
