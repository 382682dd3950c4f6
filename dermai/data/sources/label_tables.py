"""Reads a label table, as spreadsheets and data portals save it, into rows with our column names."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from dermai.data.diagnoses import FULL_NAMES, code, fold
from dermai.data.sources.archives import WORKBOOK_SUFFIXES, Entry
from dermai.errors import InputError

HEADER_ROWS = 50

# Our name for a column, and the headers that mean it, best first, without case, spaces or punctuation.
HEADERS = {
    "image_id": "imagefilename imagefile filename imagepath filepath imageid isicid image imagename imgid img "
    "file path photo id name",
    "label": "dx label diagnosis diagnostic class classname category target",
    "lesion_id": "lesionid lesion",
    "patient_id": "patientid patient subjectid subject",
    "part": "split part partition subset set",
    "sex": "sex gender",
    "age": "age ageapprox",
    "site": "localization localisation site bodysite anatomsitegeneral anatomsite1",
    "clinic": "dataset clinic",
    "confirmation": "dxtype diagnosisconfirmtype",
}
_ISIC_LEVELS = ("diagnosis3", "diagnosis2", "diagnosis1")
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}

Row = dict[str, str]


class NoHeader(InputError):
    """The file has no column of image ids, so it may well be something other than a label table."""


@dataclass(frozen=True)
class Table:
    name: str
    columns: set[str]
    rows: list[Row]
    """Each has `where`, its file and line, for messages."""


def read_labels(entry: Entry) -> Table:
    name = str(entry.path)
    try:
        sheets = [[[_text(cell) for cell in cells] for cells in sheet] for sheet in _readings(entry)]
    except UnicodeDecodeError as error:
        raise NoHeader(f'{name} is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.') from error
    except (csv.Error, CalamineError) as error:
        raise NoHeader(f"{name} is not a readable table ({error}).") from error
    tables = []
    for rows in sheets:
        if _best_header(rows):
            at = max(range(len(rows[:HEADER_ROWS])), key=lambda index: _header_score(rows[index]))
            lines = [(line, cells) for line, cells in enumerate(rows[at + 1 :], at + 2) if any(cells)]
            tables.append(_table(name, rows[at], lines))
    if not tables:
        raise NoHeader(f"{name} has no header row with a column of images. Name its columns image_id and label.")
    if sum("label" in table.columns for table in tables) > 1:
        raise InputError(f"{name} has labels on several sheets. Put them all on one.")
    return max(tables, key=lambda table: "label" in table.columns)


def _header_score(cells: Sequence[str]) -> int:
    """How many cells are known headers, if one is of images. Titles and notes above the header score less."""
    keys = set(map(_key, cells))
    if sum(map(bool, cells)) < 2 or keys.isdisjoint(HEADERS["image_id"].split()):
        return 0
    return len(keys & {*" ".join(HEADERS.values()).split(), *FULL_NAMES, *_ISIC_LEVELS})


def _best_header(rows: Iterable[Sequence[str]]) -> int:
    return max(map(_header_score, islice(rows, HEADER_ROWS)), default=0)


def _readings(entry: Entry) -> Iterator[Iterable[Sequence[Any]]]:
    """Each sheet of a workbook, or the text under the separator that gives it a header."""
    try:
        content = entry.read()
    except InputError as error:
        raise InputError(f"{entry.path}: {error}") from error
    if entry.path.suffix.lower() in WORKBOOK_SUFFIXES:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in workbook.sheet_names:
            merges = entry.path.suffix.lower() != ".ods"  # the library cannot list them there
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=merges)
            rows = sheet.to_python(skip_empty_area=False)
            # A lesion id merged over its photos' rows belongs to each of them.
            for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                for cells in rows[top + 1 : bottom + 1]:
                    cells[left : left + 1] = rows[top][left : left + 1]
            yield rows
    else:
        text = content.decode("utf-8-sig")

        def split(separator: str) -> Iterator[list[str]]:
            return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)

        yield split(max(",;\t|", key=lambda separator: _best_header(split(separator))))


def _text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip().strip("\u200b\ufeff")


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", fold(header))


def _table(name: str, header: list[str], lines: list[tuple[int, list[str]]]) -> Table:
    lines = [(line, cells) for line, cells in lines if cells != header and not _is_remark(cells)]
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(f"{name} line {line} has more cells than the header. Quote cells that hold a separator.")
        cells += [""] * (len(header) - len(cells))
    keys = [_key(text) for text in header]
    values = [[cells[index] for _, cells in lines] for index in range(len(header))]
    found = {
        ours: [index for word in theirs.split() for index, key in enumerate(keys) if key == word]
        for ours, theirs in HEADERS.items()
    }
    columns = {ours: values[indices[0]] for ours, indices in found.items() if indices}
    if "diagnosis1" in keys:  # isic-cli: the most specific level that is filled
        levels = [values[keys.index(level)] for level in _ISIC_LEVELS if level in keys]
        columns.setdefault("label", [next(filter(None, row), "") for row in zip(*levels, strict=True)])
    elif "label" in columns:
        _check_one_label(name, [(header[index], values[index]) for index in found["label"]])
    else:
        used = {index for indices in found.values() for index in indices}
        others = {header[index]: values[index] for index, key in enumerate(keys) if key and index not in used}
        columns |= _one_hot(name, others, [line for line, _ in lines])
    rows = [
        {
            ours: cells[index]
            for ours, cells in columns.items()
            if ours == "image_id" or fold(cells[index]) not in _NO_VALUE
        }
        | {"where": f"{name} line {line}"}
        for index, (line, _) in enumerate(lines)
    ]
    return Table(name, set(columns), rows)


def _is_remark(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(cells[1:])


def _check_one_label(name: str, candidates: list[tuple[str, list[str]]]) -> None:
    (first, labels), *others = ((header, [code(cell) for cell in cells]) for header, cells in candidates)
    for other, cells in others:
        if not len(set(zip(labels, cells, strict=True))) == len(set(labels)) == len(set(cells)):
            raise InputError(f"{name}: both {first!r} and {other!r} could be the label. Rename the one that is not.")


def _flag(cell: str) -> bool | None:
    """What a cell of a one-hot table says, or None if it is neither 0 nor 1."""
    try:
        number = float({"": "0", "false": "0", "true": "1"}.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return None
    return bool(number) if number in (0, 1) else None


def _one_hot(name: str, columns: dict[str, list[str]], lines: list[int]) -> dict[str, list[str]]:
    def holds_flags(header: str, cells: list[str]) -> bool:
        return code(header) in FULL_NAMES or (any(cells) and None not in map(_flag, cells))

    flags = {header: cells for header, cells in columns.items() if holds_flags(header, cells)}
    if len(flags) < 2:
        return {}
    labels = []
    for line, *cells in zip(lines, *flags.values(), strict=True):
        marked = [header for header, cell in zip(flags, cells, strict=True) if _flag(cell)]
        if len(marked) > 1 or None in map(_flag, cells):
            raise InputError(f"{name} line {line}: one of {', '.join(flags)} must be 1, and the others 0.")
        labels.append(marked[0] if marked else "")
    return {"label": labels}
