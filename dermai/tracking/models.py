"""Logs a saved model as an MLflow pyfunc model, and registers it."""

import shutil
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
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
from dermai.console import notice
from dermai.data.tables import ANSWER_COLUMNS, write_table
from dermai.files import replacing, write_json
from dermai.inference.saved import MODEL_FILE, DamagedModel, Locator, SavedModel, is_intact, write_model
from dermai.tracking.details import annotate_logged_model, describe
from dermai.tracking.registry import (
    BUNDLE,
    CURRENT,
    MEMBERS_FILE,
    VALIDATION_FILE,
    aliased,
    is_whole,
    logged_folder,
    registered_name,
)
from dermai.workspace.paths import PACKAGE, user_cache

# DermAI's code travels with the model: the name `dermai` on PyPI is not ours.
REQUIREMENTS = (
    "mlflow",
    "numpy",
    "onnx",
    "opencv-python-headless",
    "openvino",
    "pandas",
    "pillow",
    "pillow-heif",
    "pydantic",
    "ruamel.yaml",
    "threadpoolctl",
)
CARRIED_FOLDERS = ("workspace", "data", "inference", "tracking", "serving")

# Given an example, MLflow would load every model once more to try it.
warnings.filterwarnings("ignore", ".*An input example was not provided")


@dataclass(frozen=True)
class Bundle:
    """All that a logged model holds, beside the code."""

    model: SavedModel
    locate: Locator
    validation: pd.DataFrame
    """Its out-of-fold label for each validation image, for the promotion gate."""
    member_ids: Mapping[str, str]
    """The logged model of each member."""

    def write(self, folder: Path, link: bool = False) -> None:
        write_model(folder / MODEL_FILE, self.model)
        write_table(folder / VALIDATION_FILE, self.validation)
        write_json(folder / MEMBERS_FILE, dict(self.member_ids))
        for name in set(self.model.files()):
            if link:
                (folder / name).symlink_to(self.locate(name).resolve())
            elif not is_intact(folder / name):
                with replacing(folder / name) as temporary:
                    shutil.copyfile(self.locate(name), temporary)


def log_model(run_id: str, bundle: Bundle) -> str:
    """Returns the logged model's id."""
    model = bundle.model
    outputs: list[Any] = [ColSpec("string", "predicted"), *(ColSpec("double", name) for name in model.classes)]
    outputs += [ColSpec(kind, name) for name, kind in ANSWER_COLUMNS.items()]
    with tempfile.TemporaryDirectory() as temporary, mlflow.start_run(run_id):
        files = Path(temporary, "model")
        code = Path(temporary, "dermai")
        bundle.write(files, link=True)  # MLflow copies what a link points to
        for folder in CARRIED_FOLDERS:
            shutil.copytree(PACKAGE / folder, code / folder, ignore=shutil.ignore_patterns("__pycache__", "*.onnx"))
        for module in PACKAGE.glob("*.py"):
            shutil.copy(module, code)
        info = mlflow.pyfunc.log_model(
            name=model.name,
            loader_module="dermai.serving.pyfunc",
            data_path=str(files),
            code_paths=[str(code)],
            pip_requirements=[f"{name}=={version(name)}" for name in REQUIREMENTS],
            signature=ModelSignature(Schema([ColSpec("binary", "image")]), Schema(outputs)),
        )
    return str(info.model_id)


def restore_files(client: MlflowClient, model_id: str, bundle: Bundle) -> bool:
    """Mend a logged model whose files are missing or damaged. False if it is gone, and has to be logged again."""
    try:
        folder = logged_folder(client, model_id)
    except DamagedModel:
        return False
    if not folder.is_dir():
        return False
    if not is_whole(folder):
        bundle.write(folder)
        if folder.parent == user_cache("models"):  # it is only the local copy of a server's files
            with tempfile.TemporaryDirectory() as temporary:
                shutil.copytree(folder, Path(temporary, BUNDLE))
                client.log_model_artifacts(model_id, temporary)
        notice(f"Restored the files of {bundle.model.name} in the MLflow store.")
    return True


def add_version(
    client: MlflowClient, name: str, model: SavedModel, model_id: str, run_id: str | None, tags: Mapping[str, str]
) -> str:
    try:
        client.create_registered_model(name, description=NOTICE)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    created = client.create_model_version(
        name, f"models:/{model_id}", run_id, dict(tags), description=describe(model), model_id=model_id
    )
    annotate_logged_model(client, model, model_id, run_id)
    return str(created.version)


def register_version(client: MlflowClient, model: SavedModel, model_id: str, run_id: str, current: bool) -> str:
    """Returns the number of the run's version, which is made only once."""
    name = registered_name(model.name)
    holder = aliased(client, name, CURRENT)
    if holder and holder.version.run_id == run_id:
        return str(holder.version.version)
    known = client.search_model_versions(f"name = '{name}' AND run_id = '{run_id}'")
    tags = {"family": model.family, "data": model.data.source}
    number = str(known[0].version) if known else add_version(client, name, model, model_id, run_id, tags)
    if current:
        client.set_registered_model_alias(name, CURRENT, number)
    return number
