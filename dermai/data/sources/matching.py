"""Pairs the photos of a source with their labels, from its tables or from the names of its folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from dermai.config import Source
from dermai.console import notice
from dermai.data.diagnoses import NO_LESION, code, fold, meaning
from dermai.data.sources.archives import TABLE_SUFFIXES, Entry, file_entry, neighbours
from dermai.data.sources.columns import Row, Table, interpret, question
from dermai.data.sources.exclusions import exclude
from dermai.data.sources.folders import part_in, rows_from_folders
from dermai.data.sources.label_tables import NotATable, header_key, read_sheets
from dermai.data.sources.photos import Photos, stem
from dermai.errors import InputError

FOLDER = "folder"
"""As the label column, it takes the labels from the folders' names."""
_LABEL_FILE = re.compile("label|truth|metadata|diagnos|annotation", re.IGNORECASE)
_NEVER_LABELS = re.compile("^hmnist_|submission", re.IGNORECASE)  # Kaggle's tables of pixels and of blank answers
_OTHER_FORMATS = {".json", ".jsonl", ".xml", ".parquet", ".numbers"}


def labelled_rows(entries: Sequence[Entry], photos: Photos, source: Source) -> list[Row]:
    if not photos.entries:
        raise InputError("Found no images. Give a folder or a zip of JPEG, PNG, TIFF, BMP, WebP or HEIC files.")
    tables, unread = _tables_in(entries, photos, source)
    if source.labels:
        named = _read(file_entry(Path(source.labels), source.labels), photos, source)
        tables += _groups_beside(Path(source.labels), named, photos, source)
        _check_choices(named, source)
        rows = _from_tables(named, tables, photos)
    elif source.label_column == FOLDER and not any("label" in table.columns for table in tables):
        rows = rows_from_folders(photos)
    else:
        rows = _from_own_tables(tables, unread, photos, source)
    for table in tables:
        _add_columns(rows, table)
    if any(stem(PurePosixPath(row.values["image_id"])) == fold(NO_LESION) for row in rows):
        exclude(1, "image that shows no lesion", f": {NO_LESION}")
    used = {stem(entry.path) for row in rows for entry in row.files}
    if unused := [entry.path for entry in photos.entries if stem(entry.path) not in used]:
        exclude(len(unused), "image files that have no label", f", such as {unused[0]}")
    return [row for row in rows if stem(PurePosixPath(row.values["image_id"])) != fold(NO_LESION)]


def _read(entry: Entry, photos: Photos, source: Source) -> list[Table]:
    return [interpret(sheet, photos, source) for sheet in read_sheets(entry, lambda cell: bool(photos.named(cell)))]


def _tables_in(entries: Sequence[Entry], photos: Photos, source: Source) -> tuple[list[Table], dict[Entry, InputError]]:
    """The tables among a source's files, and why others could not be read."""
    tables = []
    unread: dict[Entry, InputError] = {}
    for entry in entries:
        suffix = entry.path.suffix.lower()
        sounds_like_labels = _LABEL_FILE.search(entry.path.name)
        if suffix in _OTHER_FORMATS and sounds_like_labels:
            unread[entry] = NotATable(f"{entry.path} may hold labels, but only CSV and Excel tables are read.")
        elif (
            suffix in TABLE_SUFFIXES | {"", ".txt"} and not entry.is_image and not _NEVER_LABELS.search(entry.path.name)
        ):
            try:
                found = _read(entry, photos, source)
                tables += [table for table in found if suffix in TABLE_SUFFIXES or sounds_like_labels or table.files]
            except InputError as error:
                if suffix in TABLE_SUFFIXES or sounds_like_labels:
                    unread[entry] = error
    return tables, unread


def _groups_beside(labels: Path, named: list[Table], photos: Photos, source: Source) -> list[Table]:
    """The ISIC challenges keep lesion ids in a table beside the truth. Only such a table is taken from there."""
    if all({"image_id", "lesion_id"} <= table.columns for table in named):
        return []
    found = []
    for path in neighbours(labels):
        with suppress(InputError):
            found += _read(file_entry(path, path.name), photos, source)
    labelled = set().union(*(table.files for table in named))
    return [
        table
        for table in found
        if "lesion_id" in table.columns and "label" not in table.columns and table.files and labelled <= table.files
    ]


def _from_own_tables(tables: list[Table], unread: dict[Entry, InputError], photos: Photos, source: Source) -> list[Row]:
    """A table that was likely meant to be read is never passed over for another, or for the folders."""
    labelled = [table for table in tables if "label" in table.columns]
    for entry, error in unread.items():
        is_likely = _LABEL_FILE.search(entry.path.name) and entry.path.suffix.lower() in TABLE_SUFFIXES
        if not labelled or is_likely or not isinstance(error, NotATable):
            raise InputError(
                f"{error}\nOr name the table with --labels, or use the folders with --label-column {FOLDER}."
            )
        notice(f"Not used: {error}")
    _check_choices(tables, source)
    if labelled:
        # Dataverse's download also holds the official test set, which is for `dermai evaluate`.
        official = [table for table in labelled if "ham10000_metadata" in table.name.lower() and table.files]
        rows = _from_tables(official or labelled, tables, photos)
        covered = {entry for row in rows for entry in row.files}
        open_tables = [
            table for table in tables if table not in labelled and table.candidates and table.files - covered
        ]
        if open_tables and not official and not re.search("test", open_tables[0].name, re.IGNORECASE):
            raise open_tables[0].label_question()
        return rows
    for table in tables:
        if table.candidates or not table.files or table.columns == {"image_id"}:
            raise InputError(f"{table.label_question()}\n  --label-column {FOLDER}: the folders' names")
    return rows_from_folders(photos)


def _check_choices(tables: list[Table], source: Source) -> None:
    for flag, chosen in (("--label-column", source.label_column), ("--image-column", source.image_column)):
        if chosen and not any(header_key(chosen) in table.sheet.keys for table in tables):
            if not tables:
                raise InputError(f"{flag} {chosen!r}: found no table. Name it with --labels.")
            sheet = tables[0].sheet
            raise question(sheet, f"There is no column {chosen!r}.", list(range(len(sheet.header))), flag)


def _from_tables(chosen: list[Table], others: list[Table], photos: Photos) -> list[Row]:
    """The rows of one table, or of several that each cover other images."""
    labelled = [_by_image(table, others, photos) for table in chosen if "label" in table.columns]
    if not labelled:
        raise chosen[0].label_question()
    if not any(table.rows for table in labelled):
        raise InputError("The label table has no rows.")
    present = [table for table in labelled if table.files] or labelled[:1]
    for table in labelled:
        if table not in present:
            notice(f"Not used: {table.name}, since none of its images is here.")
    rows = []
    label_of: dict[Entry, tuple[str, str]] = {}
    for table in sorted(present, key=lambda table: (-len(table.files), -len(table.columns))):
        new = [row for row in table.rows if not row.files or row.files[0] not in label_of]
        for row in table.rows:
            if row.files and row.files[0] in label_of and label_of[row.files[0]][0] != _meant(row):
                names = f"{label_of[row.files[0]][1]}, {table.name}"
                raise InputError(
                    f"Several tables hold other labels for the same images: {names}. Choose one with --labels."
                )
        label_of |= {row.files[0]: (_meant(row), table.name) for row in new if row.files}
        if len(present) > 1 and "part" not in table.columns and (part := part_in(re.split(r"[\W_]+", table.name))):
            for row in new:
                row.values["part"] = part
        rows += new
    return rows


def _meant(row: Row) -> str:
    label = row.values.get("label", "")
    return meaning(label) or code(label)


def _by_image(table: Table, others: list[Table], photos: Photos) -> Table:
    """A truth with a row for each lesion gets one for each photo."""
    if table.files:
        return table
    for key, lesions in zip(table.sheet.keys, table.sheet.columns, strict=True):
        if not key or len(set(lesions)) < len(lesions):
            continue
        found = _photos_by_lesion(key, others, photos)
        if sum(fold(lesion) in found for lesion in lesions) > len(lesions) / 2:
            rows = []
            for row, lesion in zip(table.rows, lesions, strict=True):
                for files in found.get(fold(lesion), [[]]):
                    ids = {"lesion_id": lesion, "image_id": files[0].path.name if files else f"of {lesion}"}
                    rows.append(replace(row, values=row.values | ids, files=files))
            return replace(table, rows=rows, columns=table.columns | {"image_id", "lesion_id"})
    if "image_id" not in table.columns and not any(other.files and "label" in other.columns for other in others):
        every_column = list(range(len(table.sheet.header)))
        raise question(table.sheet, "No column names the images here.", every_column, "--image-column")
    return table


def _photos_by_lesion(key: str, tables: list[Table], photos: Photos) -> dict[str, list[list[Entry]]]:
    """Through a table of images that has the column `key` too, or else through the photos' folders."""
    found = defaultdict(list)
    if index := next((table for table in tables if table.files and key in table.sheet.keys), None):
        for row in filter(lambda row: row.files, index.rows):
            found[fold(row.cells[key])].append(row.files)
    else:
        for entry in photos.best_formats():
            for folder in entry.path.parent.parts:
                found[fold(folder)].append([entry])
    return dict(found)


def _add_columns(rows: list[Row], table: Table) -> None:
    """Fill in what the rows lack. Another table's labels are never taken, nor the split that goes with them."""
    by_file = {entry: row for row in table.rows for entry in row.files}
    barred = {"label", "part", "malignancy"} if "label" in table.columns else set()
    added: set[str] = set()
    for row in rows:
        if row.files and (other := by_file.get(row.files[0])):
            new = {column: value for column, value in other.values.items() if column not in row.values.keys() | barred}
            row.values |= new
            row.cells = other.cells | row.cells
            added |= new.keys()
    if added:
        notice(f"Took {', '.join(sorted(added))} from {table.name}.")
