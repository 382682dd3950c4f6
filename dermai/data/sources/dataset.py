"""The one reader of labelled images, behind `check`, `ingest`, `evaluate` and `adapt`."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dermai.config import Source
from dermai.console import notice, progress
from dermai.data.diagnoses import fold
from dermai.data.images import decode
from dermai.data.seen import thumbnail
from dermai.data.sources.archives import Entry
from dermai.data.sources.columns import Row
from dermai.data.sources.exclusions import exclude
from dermai.data.sources.folders import PARTS
from dermai.data.sources.label_tables import HEADERS
from dermai.data.sources.reading import GENERATED_LESIONS, Labelled, read_labels
from dermai.data.tables import ANSWER_COLUMNS
from dermai.errors import InputError, raise_all, some_of
from dermai.parallel import map_images, single_threaded_libraries

# Prediction tables have a column per class beside these.
RESERVED_NAMES = {"image", "image_id", "label", "predicted", "error", *ANSWER_COLUMNS}
COLUMNS = (*HEADERS, "source", "origin", "original", "width", "height", "pixel_hash")
MOST_LISTED = 200


@dataclass(frozen=True)
class Dataset:
    table: pd.DataFrame
    """A row an image, by source and `image_id`, with `lesion_id`, `label`, `pixel_hash` and what else is known."""
    files: dict[str, Entry]
    masks: dict[str, Entry]
    """By image id, as `files`, for the images that came with a mask of their lesion."""
    thumbnails: np.ndarray
    """In the table's order."""
    size: int
    """Of the files, in bytes."""


@dataclass(frozen=True)
class Inspected:
    row: Row
    thumbnail: np.ndarray
    size: int
    is_mask: bool


def pixel_hash(pixels: np.ndarray) -> str:
    """Equal for one picture in any lossless format."""
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:24]


@contextmanager
def open_dataset(sources: Sequence[Source], generated_lesions: int = GENERATED_LESIONS) -> Iterator[Dataset]:
    with ExitStack() as stack:
        yield check_images(read_labels(sources, stack, generated_lesions=generated_lesions))


def check_images(labelled: Labelled) -> Dataset:
    """Open every image. All faults are reported together."""
    with single_threaded_libraries():
        results = list(
            progress("Checking", map_images(_inspect, labelled.rows), total=len(labelled.rows), unit="image")
        )
    problems = [result for result in results if isinstance(result, str)]
    inspected = [result for result in results if isinstance(result, Inspected)]
    if masks := [item.row.files[0].path for item in inspected if item.is_mask]:
        exclude(len(masks), "black-and-white masks, which are no photos", f": {some_of(masks, 3)}")
    photos = [item for item in inspected if not item.is_mask]
    rows = [item.row for item in photos]
    problems += _conflicts(rows)
    heading = f"Mend or remove these, then run again ({len(problems)} in all):"
    raise_all(heading, problems[:MOST_LISTED])
    if not rows:
        raise InputError("No labelled photo is left.")
    table = _table(rows)
    _remark_on(table)
    by_id = {item.row.values["image_id"]: item for item in photos}
    files = {name: item.row.files[0] for name, item in by_id.items()}
    return Dataset(
        table=table,
        files=files,
        masks={name: labelled.masks[file] for name, file in files.items() if file in labelled.masks},
        thumbnails=np.stack([by_id[name].thumbnail for name in table["image_id"]]),
        size=sum(item.size for item in by_id.values()),
    )


def _inspect(row: Row) -> Inspected | str:
    """Add the picture's hash and size to a row, or say what is wrong with it."""
    values = row.values
    if not values["image_id"]:
        return f"{row.where}: no image is named"
    if not row.files:
        return f"{row.where}: there is no image {values['image_id']}"
    if "label" not in values:
        return f"{row.where}: {values['image_id']} has no label (--where 'label!=' leaves such rows out)"
    if fold(values.get("part", "train")) not in PARTS:
        return f"{row.where}: the split is {values['part']!r}; it must be train, val or test"
    hashes = {}
    for entry in row.files:
        try:
            if (content := entry.read()) not in hashes:
                pixels = decode(content)
                hashes[content] = pixel_hash(pixels)
        except InputError as error:
            return f"{entry.path}: {error}"
    if len(set(hashes.values())) > 1:
        names = " and ".join(str(entry.path) for entry in row.files)
        return f"{row.where}: {values['image_id']} could be {names}, which differ; type its path"
    values |= {"pixel_hash": hashes[content], "height": str(pixels.shape[0]), "width": str(pixels.shape[1])}
    if "part" in values:
        values["part"] = PARTS[fold(values["part"])]
    return Inspected(row, thumbnail(pixels), len(content), _is_mask(pixels))


def _is_mask(pixels: np.ndarray) -> bool:
    """Whatever its name: black and white, with next to nothing between."""
    sample = pixels[:: len(pixels) // 32 + 1, :: pixels.shape[1] // 32 + 1]
    is_black = sample.max(2) < 16
    is_white = sample.min(2) > 239
    return bool(is_black.any() and is_white.any() and (is_black | is_white).mean() > 0.97)


def _conflicts(rows: list[Row]) -> list[str]:
    reserved = RESERVED_NAMES & {row.values["label"] for row in rows}
    problems = [f"the class name {name!r} is also a column of ours; rename it with --map" for name in reserved]
    for key, columns in {"pixel_hash": ["label"], "image_id": ["lesion_id", "patient_id", "part"]}.items():
        groups = defaultdict(list)
        for row in rows:
            groups[row.values[key]].append(row)
        for same in groups.values():
            for column in columns if len(same) > 1 else ():
                if len({fold(row.values.get(column, "")) for row in same}) > 1:
                    places = ", ".join(f"{row.values.get(column, '')!r} ({row.where})" for row in same)
                    problems.append(f"{same[0].values['image_id']}: one image with two {column}s: {places}")
    with_test_part = {row.values["source"] for row in rows if row.values.get("part") == "test"}
    return problems + [
        f"{row.where}: {row.values['image_id']} has no split, as others do"
        for row in rows
        if row.values["source"] in with_test_part and "part" not in row.values
    ]


def _table(rows: list[Row]) -> pd.DataFrame:
    table = (
        pd.DataFrame([row.values for row in rows])
        .drop_duplicates("image_id")
        .fillna("")
        .reindex(columns=COLUMNS, fill_value="")
    )
    for column in ("sex", "age", "site", "clinic", "skin_type", "image_type", "confirmation"):
        table[column] = table[column].str.normalize("NFKC").str.split().str.join(" ")  # as people see it
    for column in ("lesion_id", "patient_id"):
        folded = table[column].map(fold)
        table[column] = table[column].groupby(folded).transform("min").mask(folded.isin(["unknown", "none"]), "")
    for _, named in table[(table["lesion_id"] != "") & (table["patient_id"] != "")].groupby("source"):
        # An id that most patients have is numbered within each patient. One that a few share keeps them together.
        if (named.groupby("lesion_id")["patient_id"].nunique() > max(1, named["patient_id"].nunique() / 2)).any():
            table.loc[named.index, "lesion_id"] = named["patient_id"] + "/" + named["lesion_id"]
    if (table[["lesion_id", "patient_id"]] == "").all(axis=None):
        notice("The labels have no lesion or patient ids, so each photo counts as a lesion of its own.")
    is_copied = table["original"].duplicated(keep=False) & (table["original"] != "")
    table["original"] = table["original"].where(is_copied, "")
    stand_in = table["original"].where(is_copied, table["image_id"])
    table["lesion_id"] = table["lesion_id"].mask(table["lesion_id"] == "", stand_in)
    table["clinic"] = _one_name_per_clinic(table["clinic"])
    table["order"] = pd.factorize(table["source"])[0]
    table = table.sort_values(["order", "image_id"], ignore_index=True)
    return table[[column for column in COLUMNS if (table[column] != "").any()]]


def _one_name_per_clinic(clinics: pd.Series) -> pd.Series:
    """The ISIC Archive credits one hospital both with and without its department in front."""
    names = set(clinics)
    short = {name: name.rpartition(", ")[2] for name in names}
    return clinics.map({name: short[name] if short[name] in names else name for name in names})


def _remark_on(table: pd.DataFrame) -> None:
    if "image_type" in table:
        is_dermoscopic = table["image_type"].str.contains("derm", case=False)
        others = table["image_id"][~is_dermoscopic & (table["image_type"] != "")]
        if is_dermoscopic.any() and len(others):
            notice(
                f"{len(others):,} images are clinical photos among dermoscopic ones, such as {others.iloc[0]}. "
                f"--where image_type={table['image_type'][is_dermoscopic].iloc[0]} leaves them out."
            )
