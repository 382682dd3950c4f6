"""Keeps the results of `dermai evaluate`: as runs of their own, and in brief with the model's run and versions."""

import json
from typing import Any

from mlflow import MlflowClient

from dermai.files import value_digest
from dermai.inference.predictor import StoredModel
from dermai.tracking.runs import Experiment, log

PREFIX = "outside."
BRIEF = ("source", "images", "verdict", "reason")


def log_evaluation(client: MlflowClient, stored: StoredModel, data_digest: str, result: dict[str, Any]) -> None:
    model = stored.model
    experiment = Experiment(client, "dermai-evaluations")
    key = value_digest(model.digest, data_digest, result["verdict"])
    if key not in experiment.runs:
        tags = {"data": model.data.source, "verdict": result["verdict"]}
        with experiment.new_run(key, f"{model.name} on {result['source']}", tags) as run_id:
            params = {name: result[name] for name in ("model", "version", "images", "lesions", "source")}
            log(client, run_id, {f"outside_{name}": result[name] for name in result["intervals"]}, params)
            client.log_dict(run_id, result, "result.json")
    if stored.run_id:
        tag = PREFIX + data_digest[:8]
        brief = json.dumps({name: result[name] for name in BRIEF}, ensure_ascii=False)
        client.set_tag(stored.run_id, tag, brief)
        for version in client.search_model_versions(f"run_id = '{stored.run_id}'"):
            client.set_model_version_tag(version.name, version.version, tag, brief)


def evaluation_tags(client: MlflowClient, run_id: str | None) -> dict[str, str]:
    tags = client.get_run(run_id).data.tags if run_id else {}
    return {name: value for name, value in sorted(tags.items()) if name.startswith(PREFIX)}
