"""Curves of fine-tuning as it goes, in an experiment of their own so that the model runs stay one a model."""

from dermai.console import notice


class LiveCurves:
    """Training matters more than its curves, so the first failure of the store only ends the logging."""

    def __init__(self) -> None:
        self._run_ids: dict[str, str] = {}
        self._has_failed = False

    def __call__(self, name: str, epoch: int, values: dict[str, float]) -> None:
        if self._has_failed:
            return
        try:
            self._log(name, epoch, values)
        except Exception as error:
            self._has_failed = True
            notice(f"Training goes on without live curves, since the MLflow store failed: {error}")

    def _log(self, name: str, epoch: int, values: dict[str, float]) -> None:
        from dermai.tracking.store import experiment_id, open_store  # only fine-tuning pays for importing MLflow

        client = open_store()
        if name not in self._run_ids:
            self._run_ids[name] = client.create_run(experiment_id(client, "dermai-live"), run_name=name).info.run_id
        for key, value in values.items():
            client.log_metric(self._run_ids[name], key, value, step=epoch)
        client.set_terminated(self._run_ids[name])  # after every epoch, so that a killed process leaves no run open
