"""Where a workspace keeps its files. Stages run in its root, so their paths are relative."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from dermai.config import PARAMS
from dermai.errors import InputError

PACKAGE = Path(__file__).parent.parent
# A wheel has the templates inside the package; a checkout has them beside it.
PIPELINES = PACKAGE / "pipelines" if (PACKAGE / "pipelines").is_dir() else PACKAGE.parent / "pipelines"

STAMPS = Path("stamps")
RAW = Path("data/raw")
THUMBNAILS = RAW / "thumbnails.npy"
EXCLUSIONS = RAW / "exclusions.json"
AUGMENTED = Path("data/augmented")
DUPLICATES = Path("data/duplicates.csv")
SPLIT = Path("data/split.csv")
PLACES = Path("data/places.csv")
PLACES_HEADER = "pixels,image,lesion,patient,part"
TRAINED = Path("models/trained")
NETWORKS = Path("models/networks")
ENSEMBLES = Path("models/ensembles")
TUNED_FOLDER = Path("models/tuned")
LISTING = "_names.json"
"""Names the models in a folder of ensembles, so that it is never empty, which DVC warns of."""
REPORTS = Path("reports")
LEADERBOARD = REPORTS / "leaderboard.csv"
TABLES = REPORTS / "tables"
SUMMARY = TABLES / "summary.json"
FIGURES = REPORTS / "figures"
PUBLICATION = REPORTS / "publication"
REPORT = REPORTS / "index.html"
STORE = Path("mlruns/mlflow.db")
# Read once: MLflow sets this variable itself when a program names its store.
TRACKING_SERVER = os.environ.get("MLFLOW_TRACKING_URI")
# Each study's name on the command line, and the name of its stage and its files.
STUDIES = {"leakage": "leakage", "training-size": "training_size", "clinics": "clinics"}


def predictions_file(model: str, part: str) -> Path:
    return REPORTS / ("predictions" if part == "test" else "validation") / f"{model}.csv"


_chosen_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


@contextmanager
def using_workspace(folder: Path | None) -> Iterator[None]:
    """Look for the workspace from this folder, without changing the directory of the caller's process."""
    token = _chosen_folder.set(folder)
    try:
        yield
    finally:
        _chosen_folder.reset(token)


def find_root() -> Path | None:
    """The workspace around us. Under `dvc exp run --temp` that is the real one, not the temporary copy."""
    start = Path(_chosen_folder.get() or os.environ.get("DVC_ROOT") or Path.cwd())
    folders = (start, *start.parents)
    return next((path for path in folders if (path / PARAMS).is_file() and (path / ".dvc").is_dir()), None)


def require_root() -> Path:
    root = find_root()
    if root is None:
        raise InputError("This folder is not in a DermAI workspace. Change to one, or make one with `dermai init`.")
    return root


def has_store() -> bool:
    """Whether there is an MLflow store to write to. Asking does not import MLflow."""
    return bool(TRACKING_SERVER or find_root())


def is_temporary_copy() -> bool:
    """Whether this stage runs for `dvc exp run --temp` or `--queue`, whose results are not the workspace's."""
    return require_root().resolve() != Path.cwd()


def user_cache(name: str) -> Path:
    """A folder for downloads, which every workspace shares."""
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dermai" / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def user_path(text: str) -> Path:
    """A path as typed in params.yaml."""
    return (find_root() or Path.cwd()) / Path(text).expanduser()


def scratch(name: str) -> Path:
    """A folder for what can be computed again. It outlives a stage, whose outputs DVC deletes."""
    path = user_path(".dermai") / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def check_outputs_are_ours(root: Path, inputs: Iterable[str | None]) -> None:
    """DVC deletes a stage's outputs before it runs, so none of the user's files may lie among them."""
    for path in ((root / Path(text).expanduser()).resolve() for text in inputs if text):
        for output in (RAW, AUGMENTED, DUPLICATES, SPLIT, PLACES, TRAINED.parent, REPORTS, STAMPS):
            ours = (root / output).resolve()
            if ours.is_relative_to(path) or path.is_relative_to(ours):
                raise InputError(f"DermAI writes to {ours}, which overlaps your {path}. Keep the two apart.")
    for pack in (root / RAW, root / AUGMENTED):
        names = {path.name for path in pack.glob("[!.]*")}
        if foreign := names - {"images.zip", "manifest.csv", THUMBNAILS.name, EXCLUSIONS.name}:
            raise InputError(f"DermAI overwrites {pack}, which holds your {min(foreign)}. Move your files elsewhere.")
