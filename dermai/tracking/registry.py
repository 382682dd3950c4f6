"""Finds a registered model's files."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from dermai.errors import InputError
from dermai.files import read_json
from dermai.inference.saved import MODEL_FILE, DamagedModel, SavedModel, is_intact, read_model
from dermai.workspace.paths import user_cache

CHAMPION_MODEL, CHAMPION = "dermai", "champion"
CURRENT = "current"
"""The alias of the version that the workspace's last `dvc repro` gave."""
MODEL_ID = "dermai.model_id"
"""The tag by which a run names its logged model."""
BUNDLE = "data/model"
MEMBERS_FILE = "members.json"
VALIDATION_FILE = "validation.csv"


@dataclass(frozen=True)
class Registered:
    client: MlflowClient
    version: ModelVersion

    @property
    def uri(self) -> str:
        return f"models:/{self.version.name}/{self.version.version}"

    @property
    def model_id(self) -> str:
        source = str(self.version.source)
        if match := re.fullmatch(r"models:/(m-\w+)", source):
            return match[1]
        # A copy made in the MLflow UI names a version that may be gone by now, but it keeps that version's run.
        run_id = self.version.run_id
        model_id = self.client.get_run(run_id).data.tags.get(MODEL_ID) if run_id else None
        if not model_id:
            raise InputError(f"{self.uri} was not logged by DermAI.")
        return str(model_id)

    @cached_property
    def folder(self) -> Path:
        return logged_folder(self.client, self.model_id)

    @cached_property
    def model(self) -> SavedModel:
        return read_model(self.folder / MODEL_FILE)


def registered_name(model: str) -> str:
    return f"dermai-{model}"


def aliased(client: MlflowClient, name: str, alias: str) -> Registered | None:
    try:
        return Registered(client, client.get_model_version_by_alias(name, alias))
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise


def _holders(client: MlflowClient, alias: str) -> list[Registered]:
    """The versions that have this alias, among all `dermai-<model>`."""
    models = client.search_registered_models(f"name LIKE '{registered_name('%')}'", max_results=1000)
    found = (aliased(client, model.name, alias) for model in models if alias in model.aliases)
    return [item for item in found if item]


def current_models(client: MlflowClient) -> dict[str, Registered]:
    return {item.version.name.removeprefix(registered_name("")): item for item in _holders(client, CURRENT)}


def misplaced_champions(client: MlflowClient) -> list[Registered]:
    """The versions of `dermai-<model>` that were given the alias `champion`, which belongs on `dermai`."""
    return _holders(client, CHAMPION)


def _check_no_rival(client: MlflowClient, champion: Registered | None) -> None:
    for rival in misplaced_champions(client):
        if champion is None or rival.version.run_id != champion.version.run_id:
            raise InputError(
                f"{rival.uri} has the alias {CHAMPION}, but the champion is a version of `{CHAMPION_MODEL}`. To make "
                f"it the champion, run `dermai promote {rival.uri}`. Otherwise remove that alias in the MLflow UI."
            )


def find(client: MlflowClient, ref: str | None) -> Registered:
    """`ref` is a model's name, a `models:/` URI, or None for the champion."""
    champion = f"models:/{CHAMPION_MODEL}@{CHAMPION}"
    uri = ref or champion
    if not uri.startswith("models:/"):
        uri = f"models:/{registered_name(uri.removeprefix(registered_name('')))}@{CURRENT}"
    found = None
    if match := re.fullmatch(r"models:/([^/@]+)@([\w-]+)", uri):
        found = aliased(client, match[1], match[2])
        if uri == champion:
            _check_no_rival(client, found)
    elif match := re.fullmatch(r"models:/([\w.-]+)/(\d+|latest)", uri):
        versions = client.search_model_versions(f"name = '{match[1]}'", order_by=["version_number DESC"])
        found = next((Registered(client, item) for item in versions if match[2] in ("latest", str(item.version))), None)
    if found:
        return found
    names = ", ".join(current_models(client))
    if not names:
        raise InputError("No model is registered yet. Run `dvc repro` first.")
    if uri == champion:
        raise InputError("There is no champion yet. Run `dermai promote`, or name a model with --model.")
    raise InputError(f"There is no model or exported folder {ref!r}. The models are {names}.")


def logged_folder(client: MlflowClient, model_id: str) -> Path:
    """A server's files are fetched once: a logged model never changes."""
    try:
        location = f"{client.get_logged_model(model_id).artifact_location}/{BUNDLE}"
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        raise DamagedModel(f"The logged model {model_id} was deleted from MLflow.") from error
    if urlsplit(location).scheme in ("", "file"):
        return Path(url2pathname(urlsplit(location).path))
    folder = user_cache("models") / model_id
    if folder.exists() and not is_whole(folder):
        shutil.rmtree(folder)
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            fetched = download_artifacts(location, dst_path=temporary, tracking_uri=client.tracking_uri)
            if not folder.exists():
                Path(fetched).rename(folder)
    return folder


def is_whole(folder: Path) -> bool:
    """Whether a logged model has all of its own files, undamaged."""
    try:
        read_json(folder / MEMBERS_FILE)
        files = read_model(folder / MODEL_FILE).files()
        return (folder / VALIDATION_FILE).is_file() and all(is_intact(folder / name) for name in files)
    except (OSError, ValueError):
        return False


def with_members(folder: Path, client: MlflowClient | None) -> list[Path]:
    """An ensemble holds no weights, only the ids of its members' logged models."""
    try:
        members = read_json(folder / MEMBERS_FILE).values()
    except (OSError, ValueError) as error:
        raise DamagedModel(f"{folder / MEMBERS_FILE} is missing or damaged.") from error
    # In a local store they lie side by side, which also holds when MLflow was given a bare path.
    beside = [folder.parents[3] / model_id / "artifacts" / BUNDLE for model_id in members if len(folder.parents) > 3]
    if len(beside) == len(members) and all(path.is_dir() for path in beside):
        return [folder, *beside]
    return [folder, *(logged_folder(client or MlflowClient(), model_id) for model_id in members)]
