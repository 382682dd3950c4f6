"""Pairs the files of a source with their labels, from a table or from the names of their folders."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath

from dermai.console import notice
from dermai.data.diagnoses import NO_LESION, fold
from dermai.data.images import IMAGE_SUFFIXES
from dermai.data.sources.archives import TABLE_SUFFIXES, Entry, file_entry, neighbours
from dermai.data.sources.label_tables import NoHeader, Row, Table, read_labels
from dermai.errors import InputError

PARTS = {"test": "test", "testing": "test", "holdout": "test"} | dict.fromkeys(
    ("train", "training", "val", "valid", "validation", "dev"), "train"
)


@dataclass(frozen=True)
class Labelled:
    row: Row
    files: list[Entry]
    """Every file of that name. Kaggle ships each image twice."""


def label_entries(entries: Sequence[Entry], labels: Path | None) -> list[Labelled]:
    candidates = [entry for entry in entries if _may_be_table(entry.path)]
    if labels:
        main: Table | None = read_labels(file_entry(labels, str(labels)))
        beside = [file_entry(path, path.name) for path in neighbours(labels)]
        tables, faults = _read_tables(candidates + ([] if main and "lesion_id" in main.columns else beside))
    else:
        tables, faults = _read_tables(candidates)
        main = _main_table(tables)
        if faults and not main:  # the folders may look like classes, but the table was surely meant to be read
            raise faults[0]
    for fault in faults:
        notice(f"Not used: {fault}")
    if main and "label" not in main.columns:
        raise InputError(f"{main.name} has no column of labels. Name that column label, dx or diagnosis.")
    labelled = _by_table(main, entries) if main else _by_folder(entries)
    for table in tables:
        if "label" not in table.columns or "lesion_id" in table.columns - (main.columns if main else set()):
            _add_columns(labelled, table)
    used = {entry.path for item in labelled for entry in item.files}
    if unused := [entry.path for entry in entries if entry.is_image and entry.path not in used]:
        notice(f"Left out {len(unused)} image files that have no label, such as {unused[0]}.")
    return labelled


def _may_be_table(path: PurePosixPath) -> bool:
    pixel_table = path.name.lower().startswith("hmnist_")
    return path.suffix.lower() in TABLE_SUFFIXES | {"", ".txt"} and not pixel_table


def _read_tables(entries: Sequence[Entry]) -> tuple[list[Table], list[InputError]]:
    tables, faults = [], []
    for entry in entries:
        try:
            tables.append(read_labels(entry))
        except InputError as error:
            if entry.path.suffix.lower() in TABLE_SUFFIXES or not isinstance(error, NoHeader):
                faults.append(error)
    return tables, faults


def _main_table(tables: list[Table]) -> Table | None:
    labelled = [table for table in tables if "label" in table.columns]
    labelled = [table for table in labelled if "ham10000_metadata" in table.name.lower()] or labelled
    if len({frozenset((row["image_id"], row.get("label")) for row in table.rows) for table in labelled}) > 1:
        names = ", ".join(table.name for table in labelled)
        raise InputError(f"Several tables hold labels: {names}. Choose one with --labels.")
    return max(labelled, key=lambda table: len(table.columns), default=None)


def _without_suffix(path: PurePosixPath) -> PurePosixPath:
    return path.with_suffix("") if path.suffix.lower() in IMAGE_SUFFIXES else path


def _typed_path(image_id: str) -> PurePosixPath:
    return PurePosixPath(image_id.replace("\\", "/"))


def _stem(path: PurePosixPath) -> str:
    return fold(_without_suffix(path).name)


def _by_table(table: Table, entries: Sequence[Entry]) -> list[Labelled]:
    index = defaultdict(list)
    for entry in entries:
        index[_stem(entry.path)].append(entry)
    labelled = []
    for row in table.rows:
        typed = _typed_path(row["image_id"])
        files = index.get(_stem(typed), [])
        if _stem(typed) == fold(NO_LESION):
            notice(f"Left out {NO_LESION}, which shows no lesion.")
            continue
        if len(files) > 1:  # the typed folders and extension choose among files of one name
            closeness = [_closeness(typed, entry.path) for entry in files]
            files = [entry for entry, value in zip(files, closeness, strict=True) if value == max(closeness)]
        labelled.append(Labelled(row, files))
    return _with_ids(labelled)


def _shared_length(paths: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def _closeness(typed: PurePosixPath, path: PurePosixPath) -> tuple[int, bool, bool]:
    folders = [[fold(part) for part in reversed(item.parent.parts)] for item in (typed, path)]
    return _shared_length(folders), typed.name == path.name, typed.stem == path.stem


def _is_plain_folder(name: str) -> bool:
    """Named as a place for images, like Kaggle's two, and so no class."""
    return bool(re.search(r"^(images?|imgs?|photos)$|_images|_input$", name, re.IGNORECASE))


def _by_folder(entries: Sequence[Entry]) -> list[Labelled]:
    images = [entry for entry in entries if entry.is_image]
    if not images:
        raise InputError("Found no images. Give a folder or a zip of JPEG, PNG, TIFF, BMP or WebP files.")
    folders = [[part for part in entry.path.parent.parts if fold(part) not in PARTS] for entry in images]
    depth = _shared_length([parts for parts in folders if parts])
    depth = min(depth, max(map(len, folders)) - 1)
    below = Counter(inner for _, inner in {tuple(parts[depth : depth + 2]) for parts in folders if parts[depth + 1 :]})
    if repeated := [name for name, count in below.items() if count > 1 and not _is_plain_folder(name)]:
        raise InputError(
            f"Several folders hold one named {min(repeated)!r}, so either level could be the class. "
            "Give a table with --labels, or make one folder per class."
        )
    labelled = []
    for entry, parts in zip(images, folders, strict=True):
        row = {"image_id": entry.path.name, "where": str(entry.path)}
        row |= {"label": parts[depth].strip()} if 0 <= depth < len(parts) else {}
        if splits := [part for part in entry.path.parent.parts if fold(part) in PARTS]:
            row["part"] = splits[-1]
        labelled.append(Labelled(row, [entry]))
    names = {item.row.get("label", "images") for item in labelled}
    if all(map(_is_plain_folder, names)):
        raise InputError("Found images but no labels. Give a table with --labels, or make a folder per class.")
    return _with_ids(labelled)


def _with_ids(labelled: list[Labelled]) -> list[Labelled]:
    """An image's id is its file's name, with as much of its path as it takes to tell it from others."""
    paths = {item.files[0].path for item in labelled if item.files}
    stems = Counter(_without_suffix(path).name for path in paths)
    for item in labelled:
        if item.files:
            path = item.files[0].path
            stem = _without_suffix(path).name
            item.row["image_id"] = stem if stems[stem] == 1 else str(path)
    return labelled


def _add_columns(labelled: list[Labelled], table: Table) -> None:
    """Fill in what the main table lacks. Another table's labels are never taken, nor the split that goes with them."""
    rows, added = {_stem(_typed_path(row["image_id"])): row for row in table.rows}, set()
    for item in labelled:
        other = rows.get(_stem(_typed_path(item.row["image_id"])), {})
        for column in other.keys() - item.row.keys() - ({"label", "part"} if "label" in table.columns else set()):
            item.row[column] = other[column]
            added.add(column)
    if added:
        notice(f"Took {', '.join(sorted(added))} from {table.name}.")
