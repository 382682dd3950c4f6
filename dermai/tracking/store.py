"""Opens the MLflow store: the workspace's mlruns/, or the server in MLFLOW_TRACKING_URI."""

import os
import re
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from itertools import product
from pathlib import Path
from typing import Any

import mlflow
from alembic.util import CommandError
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from dermai.errors import InputError
from dermai.files import replacing
from dermai.workspace.paths import STORE, TRACKING_SERVER, find_root, require_root

EXPERIMENT = "dermai"
# MLflow keeps absolute paths in these columns.
_PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def locked() -> AbstractContextManager[Any]:
    """One writer at a time among the processes of a workspace."""
    root = find_root()
    if root is None or (TRACKING_SERVER and not os.access(root, os.W_OK)):
        return nullcontext()
    if not os.access(root / STORE.parent if (root / STORE.parent).exists() else root, os.W_OK):
        raise InputError(_explain("readonly database"))
    return FileLock(root / STORE.with_name(".lock"), is_singleton=True)


def open_store() -> MlflowClient:
    uri = TRACKING_SERVER or _local_uri(require_root().resolve() / STORE)
    return MlflowClient(uri, uri)


@contextmanager
def reading() -> Iterator[MlflowClient]:
    try:
        yield open_store()
    except (MlflowException, sqlite3.Error, SQLAlchemyError, CommandError) as error:
        raise InputError(_explain(str(error))) from error


def _explain(failure: str) -> str:
    """What went wrong with the store, and the way out."""
    if re.search("out-of-date database schema|locate revision", failure):
        return (
            f"The MLflow store was written by another version of MLflow than {mlflow.__version__}. If that was newer, "
            f"upgrade MLflow. If it was older, back up {STORE} and run `mlflow db upgrade sqlite:///{STORE}`."
        )
    if re.search("disk is full|No space left", failure):
        return "The MLflow store cannot be written: the disk is full. Make room, then run the command again."
    if re.search("readonly database|unable to open database", failure):
        return f"The MLflow store cannot be written. Make {STORE.parent}/ writable, or work in a copy of the workspace."
    if re.search("not a database|malformed|no such table", failure):
        return (
            f"The MLflow store {STORE} is damaged. Restore it from a backup. Or move {STORE.parent}/ away and run "
            "`dvc repro`, which registers the current models again, without earlier versions and promotions."
        )
    return f"The MLflow store failed: {failure.splitlines()[0]}"


@contextmanager
def writing() -> Iterator[MlflowClient]:
    """Logging and registering a model use MLflow's global store, whatever the client's is."""
    with locked(), reading() as client:
        before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        mlflow.set_tracking_uri(client.tracking_uri)
        try:
            yield client
        finally:
            mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


def experiment_id(client: MlflowClient, name: str) -> str:
    with locked():
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            location = None if TRACKING_SERVER else (require_root().resolve() / STORE.parent / name).as_uri()
            return client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})
        if experiment.lifecycle_stage == "deleted":  # its name stays taken
            client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)


def _local_uri(database: Path) -> str:
    if not database.exists():
        with locked():
            if not database.exists():
                with replacing(database) as temporary:  # a half-made schema cannot be mended
                    SqlAlchemyStore(_sqlite_uri(temporary), database.parent.as_uri()).engine.dispose()
    _follow_move(database)
    return _sqlite_uri(database)


def _sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def _follow_move(database: Path) -> None:
    """After the workspace has moved, point the store at the artifacts that moved with it."""
    new = database.parent.as_uri()
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        ours = "SELECT name, artifact_location FROM experiments WHERE name LIKE 'dermai%'"
        moved = {
            place.removesuffix(f"/{name}") for name, place in connection.execute(ours) if place.endswith(f"/{name}")
        }
        for old, (table, column) in product(moved - {new}, _PATH_COLUMNS.items()):
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": new},
            )


def git_value(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], capture_output=True, text=True, check=False).stdout.strip()
