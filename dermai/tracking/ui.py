"""`dermai ui`: MLflow's own UI, opened on the current runs in the order of the leaderboard."""

import json
import os
import sys
from pathlib import Path

from mlflow import MlflowClient

from dermai.console import notice
from dermai.tracking.store import EXPERIMENT, experiment_id, reading, writing
from dermai.workspace.paths import find_root

VIEW = "dermai-ranking"
START_PAGE = "DERMAI_START_PAGE"
STORE_URI = "DERMAI_STORE_URI"
"""These two environment variables tell the server's process where a bare address leads, and what it serves."""
SHOWN_METRICS = ("val_rank", "val_balanced_accuracy", "val_auc", "val_ece")


def save_ranking_view(client: MlflowClient) -> None:
    """The test scores stay out of it: nothing is to be chosen by them."""
    view = {
        "searchFilter": "tags.current = 'true'",
        "orderByKey": f"metrics.`{SHOWN_METRICS[0]}`",
        "orderByAsc": True,
        "selectedColumns": [*(f"metrics.`{name}`" for name in SHOWN_METRICS), "tags.`family`"],
        "columnWidths": {"metrics.`val_rank`": 110, "metrics.`val_balanced_accuracy`": 200},
        "runsHiddenMode": "SHOW_ALL",
    }
    experiment = client.get_experiment(experiment_id(client, EXPERIMENT))
    tag = f"mlflow.sharedViewState.{VIEW}"
    if experiment.tags.get(tag) != json.dumps(view):
        client.set_experiment_tag(experiment.experiment_id, tag, json.dumps(view))


def serve_ui(port: int) -> None:
    root = find_root()
    with writing() if root and os.access(root, os.W_OK) else reading() as client:
        save_ranking_view(client)
        experiment = experiment_id(client, EXPERIMENT)
    page = f"#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"
    if client.tracking_uri.startswith(("http:", "https:")):
        notice(f"MLFLOW_TRACKING_URI names a server. Open its address in a browser, followed by /{page}")
        return
    notice(f"Starting the MLflow UI at http://127.0.0.1:{port}/{page}")
    command = [sys.executable, "-m", "mlflow", "server", "--app-name", "dermai", "--no-serve-artifacts"]
    command += ["--backend-store-uri", client.tracking_uri, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--uvicorn-opts", "--log-level warning"]
    os.chdir(root or Path.cwd())
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", START_PAGE: page, STORE_URI: client.tracking_uri}
    os.execve(sys.executable, command, os.environ | settings)
