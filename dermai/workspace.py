"""Where a workspace keeps its files. Stages run in its root, so their paths are relative."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
STAMPS = Path("stamps")
RAW = Path("data/raw")
AUGMENTED = Path("data/augmented")
DUPLICATES = Path("data/duplicates.csv")
SPLIT = Path("data/split.csv")
TRAINED = Path("models/trained")
NETWORKS = Path("models/networks")
ENSEMBLES = Path("models/ensembles")
TUNED = Path("models/tuned")
REPORTS = Path("reports")


def find_root() -> Path | None:
    """The workspace around us. Under `dvc exp run --temp` that is the real one, not the temporary copy."""
    start = Path(os.environ.get("DVC_ROOT") or Path.cwd())
    folders = (start, *start.parents)
    return next((path for path in folders if (path / PARAMS).is_file() and (path / ".dvc").is_dir()), None)


def user_path(text: str) -> Path:
    """A path as typed in params.yaml."""
    return (find_root() or Path.cwd()) / Path(text).expanduser()


def scratch(name: str) -> Path:
    """A folder for what can be computed again. It outlives a stage, whose outputs DVC deletes."""
    path = user_path(".dermai") / name
    path.mkdir(parents=True, exist_ok=True)
    return path
