"""data/places.csv: the part and fold of every image that the workspace has ever held.

The file lives in git, so it holds hashes and no names. It is what keeps the split still while the data changes.
"""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from dermai.data.pack import read_manifest
from dermai.data.tables import read_table, write_table
from dermai.errors import InputError
from dermai.workspace.paths import PLACES, PLACES_HEADER, RAW, SPLIT

# The file's column for each of the manifest's that identifies an image, or a lesion or patient.
IMAGE_KEYS = {"pixels": "pixel_hash", "image": "image_id"}
GROUP_KEYS = {"lesion": "lesion_id", "patient": "patient_id"}


def no_places() -> pd.DataFrame:
    return pd.DataFrame(columns=PLACES_HEADER.split(","), dtype=str)


def read_places(path: Path = PLACES) -> pd.DataFrame:
    try:
        places = read_table(path)
        folds = places.filter(like="fold_of_").stack()
        is_sound = places[PLACES_HEADER.split(",")]["part"].isin(["train", "test"]).all()
        if not (is_sound and all(fold == "" or fold.isdigit() for fold in folds)):
            raise ValueError("a row has no part or fold")
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Restore it with `git checkout {path}`, or delete it to go on from {SPLIT}."
        ) from error
    return places


def keys_of(table: pd.DataFrame) -> pd.DataFrame:
    """The hashes by which a manifest's rows are known. A missing id stays empty."""

    def hashed(text: str) -> str:
        return hashlib.sha256(text.encode()).hexdigest()[:14] if text else ""

    columns = IMAGE_KEYS | GROUP_KEYS
    return pd.DataFrame({key: table[name].map(hashed) if name in table else "" for key, name in columns.items()})


def look_up(places: pd.DataFrame, keys: pd.DataFrame, by: dict[str, str], column: str) -> pd.Series:
    """Each row's earlier `part` or fold, by the first key that is known, or NaN. Among equal keys, training wins."""
    found = pd.Series(np.nan, keys.index, dtype=object)
    if column in places:
        ordered = places[places[column] != ""].sort_values("part", kind="stable")  # "test" sorts before "train"
        for key in by:
            values = ordered[ordered[key] != ""].groupby(key)[column].last()
            found = found.where(found.notna(), keys[key].map(values))
    return found


def fold_column(folds: int) -> str:
    """Presets differ in their number of folds, and each number has its own column."""
    return f"fold_of_{folds}"


def with_split(places: pd.DataFrame, table: pd.DataFrame, split: pd.DataFrame, folds: int) -> pd.DataFrame:
    """`places`, brought up to date with a split of the manifest `table`. Rows of removed images stay."""
    is_training = split["part"] == "train"
    current = keys_of(table).assign(part=np.where(is_training, "train", "test"))
    current[fold_column(folds)] = split["fold"].astype(str).where(is_training, "")
    merged = pd.concat([places, current], ignore_index=True)
    return merged.groupby(list(IMAGE_KEYS), as_index=False).last().fillna("")[merged.columns]


def adopt_split() -> None:
    """Start the file from the split that the workspace has."""
    split = read_table(SPLIT, fold=int)
    table = split[["image_id"]].merge(read_manifest(RAW), how="left").fillna("")
    write_table(PLACES, with_split(no_places(), table, split, split["fold"].max() + 1))
