"""Logs a saved model as an MLflow pyfunc model, and registers it."""

import shutil
import tempfile
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from dermai import NOTICE
from dermai.data.tables import ANSWER_COLUMNS, write_table
from dermai.files import write_json
from dermai.inference.saved import MODEL_FILE, Locator, SavedModel, write_model
from dermai.tracking.registry import CURRENT, MEMBERS_FILE, VALIDATION_FILE, aliased, registered_name
from dermai.workspace.paths import PACKAGE

# DermAI's code travels with the model: the name `dermai` on PyPI is not ours.
REQUIREMENTS = (
    "mlflow",
    "numpy",
    "opencv-python-headless",
    "openvino",
    "pandas",
    "pillow",
    "pydantic",
    "ruamel.yaml",
    "threadpoolctl",
)
CARRIED_FOLDERS = ("workspace", "data", "inference", "tracking", "serving")

# Given an example, MLflow would load every model once more to try it.
warnings.filterwarnings("ignore", ".*An input example was not provided")


def log_model(
    run_id: str, model: SavedModel, locate: Locator, validation: pd.DataFrame, logged: Mapping[str, str]
) -> str:
    """`logged` gives the logged model of each member. Returns this one's id."""
    outputs: list[Any] = [ColSpec("string", "predicted"), *(ColSpec("double", name) for name in model.classes)]
    outputs += [ColSpec(kind, name) for name, kind in ANSWER_COLUMNS.items()]
    with tempfile.TemporaryDirectory() as temporary, mlflow.start_run(run_id):
        bundle = Path(temporary, "model")
        code = Path(temporary, "dermai")
        write_model(bundle / MODEL_FILE, model)
        write_table(bundle / VALIDATION_FILE, validation)
        write_json(bundle / MEMBERS_FILE, {member.name: logged[member.name] for member in model.members})
        for name in set(model.files()):
            (bundle / name).symlink_to(locate(name).resolve())  # MLflow copies what a link points to
        for folder in CARRIED_FOLDERS:
            shutil.copytree(PACKAGE / folder, code / folder, ignore=shutil.ignore_patterns("__pycache__"))
        for module in PACKAGE.glob("*.py"):
            shutil.copy(module, code)
        info = mlflow.pyfunc.log_model(
            name=model.name,
            loader_module="dermai.serving.pyfunc",
            data_path=str(bundle),
            code_paths=[str(code)],
            pip_requirements=[f"{name}=={version(name)}" for name in REQUIREMENTS],
            signature=ModelSignature(Schema([ColSpec("binary", "image")]), Schema(outputs)),
        )
    return str(info.model_id)


def add_version(client: MlflowClient, name: str, model_id: str, run_id: str | None, tags: Mapping[str, str]) -> str:
    try:
        client.create_registered_model(name, description=NOTICE)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return str(client.create_model_version(name, f"models:/{model_id}", run_id, dict(tags), model_id=model_id).version)


def register_version(client: MlflowClient, model: SavedModel, model_id: str, run_id: str, current: bool) -> None:
    name = registered_name(model.name)
    holder = aliased(client, name, CURRENT)
    if holder is None or holder.version.run_id != run_id:
        known = client.search_model_versions(f"name = '{name}' AND run_id = '{run_id}'")
        tags = {"family": model.family, "data": model.data.source}
        number = known[0].version if known else add_version(client, name, model_id, run_id, tags)
        if current:
            client.set_registered_model_alias(name, CURRENT, number)
