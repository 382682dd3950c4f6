"""The one reader of labelled images, behind `check`, `ingest` and `evaluate`."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from dermai.console import notice, progress
from dermai.data.diagnoses import class_names, fold, is_ham10000
from dermai.data.generated import generate
from dermai.data.images import decode, encode_jpeg
from dermai.data.seen import thumbnail
from dermai.data.sources.archives import Entry, list_entries
from dermai.data.sources.download import download
from dermai.data.sources.label_tables import HEADERS
from dermai.data.sources.matching import PARTS, Labelled, label_entries
from dermai.data.tables import ANSWER_COLUMNS
from dermai.errors import InputError, raise_all
from dermai.parallel import map_images

# Prediction tables have a column per class beside these.
RESERVED_NAMES = {"image", "image_id", "label", "predicted", "error", *ANSWER_COLUMNS}


@dataclass(frozen=True)
class Dataset:
    table: pd.DataFrame
    """A row an image, sorted by `image_id`, with `lesion_id`, `label`, `pixel_hash` and what else is known."""
    files: dict[str, Entry]
    thumbnails: np.ndarray
    """In the table's order."""
    size: int
    """Of the files, in bytes."""


def pixel_hash(pixels: np.ndarray) -> str:
    """Equal for one picture in any lossless format."""
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:24]


@contextmanager
def open_dataset(source: str | Path, labels: Path | None = None, generated_lesions: int = 600) -> Iterator[Dataset]:
    """Read and check every image and label, of a path or a named source. All faults are reported together."""
    with ExitStack() as stack:
        if source == "generated":
            entries = _generated(generated_lesions)
        else:
            entries = list_entries(source if isinstance(source, Path) else download(source), stack)
        yield _checked(label_entries(entries, labels))


def _generated(lesions: int) -> list[Entry]:
    rows, entries = [], []
    for row, pixels in progress("Drawing", generate(lesions), unit="image"):
        rows.append(row)
        entries.append(Entry(PurePosixPath(f"{row['image_id']}.jpg"), partial(bytes, encode_jpeg(pixels))))
    table = pd.DataFrame(rows).to_csv(index=False).encode()
    return [*entries, Entry(PurePosixPath("labels.csv"), partial(bytes, table))]


def _inspect(item: Labelled, kept: dict[str, tuple[np.ndarray, int]]) -> str | None:
    """Add the pixel hash to a row and keep its thumbnail and size, or say what is wrong with it."""
    row = item.row
    if not row["image_id"]:
        return f"{row['where']}: no image is named"
    if not item.files:
        return f"{row['where']}: there is no image {row['image_id']}"
    if "label" not in row:
        return f"{row['where']}: {row['image_id']} has no label"
    if fold(row.get("part", "train")) not in PARTS:
        return f"{row['where']}: the split is {row['part']!r}; it must be train, val or test"
    hashes = {}
    for entry in item.files:
        try:
            if (content := entry.read()) not in hashes:
                pixels = decode(content)
                hashes[content], kept[row["image_id"]] = pixel_hash(pixels), (thumbnail(pixels), len(content))
        except InputError as error:
            return f"{entry.path}: {error}"
    if len(set(hashes.values())) > 1:
        names = " and ".join(str(entry.path) for entry in item.files)
        return f"{row['where']}: {row['image_id']} could be {names}, which differ; type its path"
    row["pixel_hash"] = hashes[content]
    return None


def _checked(labelled: list[Labelled]) -> Dataset:
    if not labelled:
        raise InputError("The label table has no rows.")
    kept: dict[str, tuple[np.ndarray, int]] = {}
    inspected = map_images(partial(_inspect, kept=kept), labelled)
    faults = list(progress("Checking", inspected, total=len(labelled), unit="image"))
    good = [item for item, fault in zip(labelled, faults, strict=True) if not fault]
    rows = [item.row for item in good]
    names = class_names([row["label"] for row in rows], is_ham10000(row["image_id"] for row in rows))
    problems = [fault for fault in faults if fault]
    problems += [
        f"the class name {name!r} is also a column of ours; rename it" for name in RESERVED_NAMES & {*names.values()}
    ]
    by_picture, by_id = defaultdict(list), defaultdict(list)
    for row in rows:
        row["label"] = names[row["label"]]
        row |= {"part": PARTS[fold(row["part"])]} if "part" in row else {}
        by_picture[row["pixel_hash"]].append(row)
        by_id[row["image_id"]].append(row)
    for column, groups in (("label", by_picture), *((name, by_id) for name in ("lesion_id", "patient_id", "part"))):
        for same in groups.values():
            if len({fold(row.get(column, "")) for row in same}) > 1:
                places = ", ".join(f"{row.get(column, '')!r} ({row['where']})" for row in same)
                problems.append(f"{same[0]['image_id']}: one image with two {column}s: {places}")
    if any("part" in row for row in rows):
        problems += [
            f"{row['where']}: {row['image_id']} has no split, as others do" for row in rows if "part" not in row
        ]
    raise_all(f"Mend or remove these, then run again ({len(problems)} in all):", problems)
    if not any("lesion_id" in row or "patient_id" in row for row in rows):
        notice("The labels have no lesion or patient ids, so each image counts as a lesion of its own.")
    files = {item.row["image_id"]: item.files[0] for item in good}
    table = _table(rows)
    thumbnails = np.stack([kept[name][0] for name in table["image_id"]])
    return Dataset(table, files, thumbnails, sum(size for _, size in kept.values()))


def _table(rows: list[dict[str, str]]) -> pd.DataFrame:
    table = pd.DataFrame(rows).drop_duplicates("image_id").fillna("")
    for column in ("lesion_id", "patient_id"):
        typed = table.get(column, pd.Series("", table.index))
        folded = typed.map(fold)
        table[column] = typed.groupby(folded).transform("min").mask(folded.isin(["unknown", "none"]), "")
    named = table[(table["lesion_id"] != "") & (table["patient_id"] != "")]
    # An id that most patients have is numbered within each patient. One that a few share keeps them together.
    if (named.groupby("lesion_id")["patient_id"].nunique() > max(1, named["patient_id"].nunique() / 2)).any():
        table.loc[named.index, "lesion_id"] = named["patient_id"] + "/" + named["lesion_id"]
    table["lesion_id"] = table["lesion_id"].mask(table["lesion_id"] == "", table["image_id"])
    columns = [column for column in (*HEADERS, "pixel_hash") if column in table and (table[column] != "").any()]
    return table[columns].sort_values("image_id", ignore_index=True)
