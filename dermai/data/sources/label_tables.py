"""Reads a table, as spreadsheets and data portals save it, into a header and rows of text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from dermai.data.diagnoses import FULL_NAMES, fold
from dermai.data.sources.archives import WORKBOOK_SUFFIXES, Entry
from dermai.errors import InputError

HEADER_ROWS = 50
SEPARATORS = ",;\t| "

# Our name for a column, and the headers that mean it, best first, without case, spaces or punctuation.
HEADERS = {
    "image_id": "imagefilename imagefile filename imagepath filepath imageid isicid image imagename imgid img "
    "dermoscopic dermoscopy derm file path photo id name",
    "label": "dx label diagnosis diagnostic class classname category target",
    "lesion_id": "lesionid lesion",
    "patient_id": "patientid patient subjectid subject",
    "part": "split part partition subset set",
    "sex": "sex gender",
    "age": "age ageapprox ageapproximate",
    "site": "localization localisation site bodysite anatomsitegeneral anatomsite1 anatomsitegeneralchallenge "
    "anatomicalsite region location",
    "clinic": "dataset clinic hospital institution attribution",
    "skin_type": "skintype fitzpatrickskintype fitzpatrick fitzpatrickscale fitspatrick skintoneclass skintone",
    "image_type": "imagetype modality",
    "confirmation": "dxtype diagnosisconfirmtype",
    "malignancy": "benignmalignant diagnosis1",
}
ISIC_LEVELS = ("diagnosis3", "diagnosis2", "diagnosis1")
"""The ISIC Archive's hierarchy of diagnoses, from the specific to benign or malignant."""
_KEY_HEADERS = {word for name in ("image_id", "lesion_id", "label") for word in HEADERS[name].split()}
_KNOWN_HEADERS = {*" ".join(HEADERS.values()).split(), *FULL_NAMES, *ISIC_LEVELS}

NamesPhoto = Callable[[str], bool]
Cells = Sequence[str]


class NotATable(InputError):
    """The file may well be something other than a label table."""


@dataclass(frozen=True)
class Sheet:
    name: str
    folder: PurePosixPath
    header: list[str]
    """The columns' numbers, from 1, if the file has no header."""
    has_header: bool
    lines: list[int]
    columns: list[list[str]]

    @cached_property
    def keys(self) -> list[str]:
        return [header_key(text) for text in self.header]


@lru_cache(4096)
def header_key(header: str) -> str:
    return re.sub(r"[\W_]", "", fold(header))


def read_sheets(entry: Entry, names_photo: NamesPhoto) -> list[Sheet]:
    """The file's table, or each of a workbook's."""
    try:
        grids = {name: [[_text(cell) for cell in cells] for cells in rows] for name, rows in _grids(entry, names_photo)}
    except (csv.Error, CalamineError) as error:
        raise NotATable(f"{entry.path} is not a readable table ({error}).") from error
    sheets = []
    for title, rows in grids.items():
        name = f"{entry.path} ({title})" if len(grids) > 1 else str(entry.path)
        if (header_row := _find_header(rows, names_photo)) is not None:
            sheets.append(_sheet(name, entry.path.parent, rows, header_row))
    if not sheets:
        raise NotATable(f"{entry.path} has no column that names the images, and no header such as image_id and label.")
    return sheets


def _grids(entry: Entry, names_photo: NamesPhoto) -> Iterator[tuple[str, Iterable[Sequence[Any]]]]:
    try:
        content = entry.read()
    except InputError as error:
        raise InputError(f"{entry.path}: {error}") from error
    if entry.path.suffix.lower() in WORKBOOK_SUFFIXES:
        yield from _workbook_grids(content, has_merges=entry.path.suffix.lower() != ".ods")
        return
    # Excel writes its plain CSV in Windows-1252, and its Unicode text in UTF-16 with a mark.
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""

    def split(separator: str) -> Iterator[list[str]]:
        return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)

    def evidence(separator: str) -> tuple[bool, int, int]:
        rows = list(islice(split(separator), HEADER_ROWS))
        named = sum(_is_data(cells, names_photo) for cells in rows)
        known = 0 if separator == " " else max(map(_header_score, rows), default=0)  # prose has spaces too
        return named > 0, known, named

    yield "", split(max(SEPARATORS, key=evidence))


def _workbook_grids(content: bytes, has_merges: bool) -> Iterator[tuple[str, list[list[Any]]]]:
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    for name in workbook.sheet_names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
        rows = sheet.to_python(skip_empty_area=False)
        # A lesion id merged over its photos' rows belongs to each of them.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
            for cells in rows[top + 1 : bottom + 1]:
                cells[left : left + 1] = rows[top][left : left + 1]
        yield name, rows


def _text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip().strip("\u200b\ufeff\0")


def _filled(cells: Cells) -> int:
    return sum(map(bool, cells))


def _is_data(cells: Cells, names_photo: NamesPhoto) -> bool:
    return _filled(cells) > 1 and any(names_photo(cell.strip()) for cell in cells if cell)


def _header_score(cells: Cells) -> int:
    """How many cells are known headers, if one is of images, lesions or labels. A title above scores less."""
    keys = set(map(header_key, cells))
    return len(keys & _KNOWN_HEADERS) if _filled(cells) > 1 and keys & _KEY_HEADERS else 0


def _find_header(rows: list[list[str]], names_photo: NamesPhoto) -> int | None:
    """The header's row number; -1 for a table without one; None for what is no table of images or labels."""
    top = rows[:HEADER_ROWS]
    scores = [_header_score(cells) for cells in top]
    first_data = next((number for number, cells in enumerate(top) if _is_data(cells, names_photo)), None)
    if max(scores, default=0) > 1 or (first_data is None and any(scores)):
        return scores.index(max(scores))
    if first_data is None:
        return None
    # The nearest row above the data is its header, unless it holds the same values: then only its image is missing.
    values = {(column, cell) for cells in rows[first_data:] for column, cell in enumerate(cells) if cell}
    for number in reversed(range(first_data)):
        if _filled(rows[number]) > 1 and (scores[number] or values.isdisjoint(enumerate(rows[number]))):
            return number
    return -1


def _sheet(name: str, folder: PurePosixPath, rows: list[list[str]], header_row: int) -> Sheet:
    has_header = header_row >= 0
    header = rows[header_row] if has_header else [str(number + 1) for number in range(max(map(len, rows)))]
    body: dict[int, list[str]] = {}
    for line, cells in enumerate(rows[header_row + 1 :], header_row + 2):
        is_remark = _filled(cells) == 1 and (cells[0].startswith(("#", "sep=")) or not (has_header or body))
        if any(cells[len(header) :]):
            raise InputError(f"{name} line {line} has more cells than the header. Quote cells that hold a separator.")
        if any(cells) and not is_remark and not (has_header and cells == header):
            body[line] = cells + [""] * (len(header) - len(cells))
    columns = [[cells[index] for cells in body.values()] for index in range(len(header))]
    return Sheet(name=name, folder=folder, header=header, has_header=has_header, lines=list(body), columns=columns)
