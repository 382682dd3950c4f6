"""Curves of fine-tuning as it goes, in an experiment of their own so that the model runs stay one a model."""

from functools import cache

from mlflow import MlflowClient

from dermai.tracking.store import experiment_id, open_store


@cache
def _run(name: str) -> tuple[MlflowClient, str]:
    client = open_store()
    return client, client.create_run(experiment_id(client, "dermai-live"), run_name=name).info.run_id


def log_epoch(name: str, epoch: int, values: dict[str, float]) -> None:
    client, run_id = _run(name)
    for key, value in values.items():
        client.log_metric(run_id, key, value, step=epoch)
    client.set_terminated(run_id)  # after every epoch, so that a killed process leaves no run open
