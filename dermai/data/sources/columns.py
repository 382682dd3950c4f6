"""Works out which column of a table names the images and which holds the labels, or asks where that is open."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from dermai.config import Source
from dermai.data.diagnoses import FULL_NAMES, code, fold, meaning
from dermai.data.sources.archives import Entry
from dermai.data.sources.label_tables import HEADERS, ISIC_LEVELS, Sheet, header_key
from dermai.data.sources.photos import Photos
from dermai.errors import InputError, some_of

NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}
UNKNOWN = {"unknown", "unk"}
MOST_CLASSES = 200
_VAGUE_HEADERS = ("id", "name")


@dataclass
class Row:
    where: str
    """Its file and line, for messages."""
    values: dict[str, str]
    """By our names for the columns. Empty cells are left out."""
    files: list[Entry] = field(default_factory=list)
    cells: dict[str, str] = field(default_factory=dict)
    """By `header_key`, as the table has them."""
    levels: tuple[str, ...] = ()
    """Its diagnoses in the ISIC Archive's hierarchy, the most specific first."""


@dataclass(frozen=True, eq=False)
class Table:
    sheet: Sheet
    rows: list[Row]
    columns: set[str]
    candidates: list[int]
    """If it has no label column, those that could be one."""

    @property
    def name(self) -> str:
        return self.sheet.name

    @cached_property
    def files(self) -> set[Entry]:
        return {entry for row in self.rows for entry in row.files}

    def label_question(self) -> InputError:
        shown = self.candidates or list(range(len(self.sheet.header)))
        return question(self.sheet, "Which column holds the labels?", shown, "--label-column")


def question(sheet: Sheet, text: str, columns: list[int], flag: str) -> InputError:
    lines = [f"{sheet.name}: {text} Add one of these:"]
    for index in columns:
        values = [value for value, _ in Counter(filter(None, sheet.columns[index])).most_common()]
        lines.append(f"{flag} {sheet.header[index]!r}: {some_of((value[:40] for value in values), 5)}")
    return InputError("\n  ".join(lines))


def interpret(sheet: Sheet, photos: Photos, source: Source) -> Table:
    known = {ours: _positions(sheet, theirs.split()) for ours, theirs in HEADERS.items()}
    named = [[photos.named(cell, sheet.folder) if cell else [] for cell in cells] for cells in sheet.columns]
    image = _image_column(sheet, named, known, source.image_column)

    def holds_paths(index: int) -> bool:
        return any(files and not cell.isdigit() for cell, files in zip(sheet.columns[index], named[index], strict=True))

    columns = {}
    for ours, positions in known.items():
        usable = [index for index in positions if ours in ("lesion_id", "patient_id") or not holds_paths(index)]
        if usable and ours not in ("image_id", "label"):
            columns[ours] = sheet.columns[usable[0]]
    taken = {image, *(index for ours, positions in known.items() if ours != "label" for index in positions)}
    free = [index for index, key in enumerate(sheet.keys) if key and index not in taken]
    is_hierarchy = "diagnosis1" in sheet.keys and not source.label_column and not known["label"]
    levels = _positions(sheet, ISIC_LEVELS) if is_hierarchy else []
    if levels:
        columns["label"] = [
            next(filter(None, cells), "") for cells in zip(*(sheet.columns[at] for at in levels), strict=True)
        ]
    elif (labels := _labels(sheet, known, free, source.label_column)) is not None:
        columns["label"] = labels
    if image is not None:
        columns["image_id"] = sheet.columns[image]

    rows = [
        Row(
            where=f"{sheet.name} line {line}",
            values={
                ours: cells[at]
                for ours, cells in columns.items()
                if ours == "image_id" or fold(cells[at]) not in NO_VALUE
            },
            files=[] if image is None else named[image][at],
            cells={key: cells[at] for key, cells in zip(sheet.keys, sheet.columns, strict=True)},
            levels=tuple(sheet.columns[index][at] for index in levels if sheet.columns[index][at]),
        )
        for at, line in enumerate(sheet.lines)
    ]
    return Table(sheet, rows, set(columns), [index for index in free if _could_be_labels(sheet.columns[index])])


def _positions(sheet: Sheet, keys: list[str] | tuple[str, ...]) -> list[int]:
    return [index for wanted in keys for index, key in enumerate(sheet.keys) if key == wanted]


def _image_column(
    sheet: Sheet, named: list[list[list[Entry]]], known: dict[str, list[int]], chosen: str | None
) -> int | None:
    """The column that names the most photos. `named` holds, for each cell, the photos that it could name."""
    if chosen:
        return next(iter(_positions(sheet, [header_key(chosen)])), None)
    other_roles = {index for ours, positions in known.items() if ours != "image_id" for index in positions}
    counts = [len({files[0] for files in column if files}) for column in named]
    fitting = [index for index, count in enumerate(counts) if count and count >= 0.8 * max(counts)]
    by_header = [index for index in known["image_id"] if index in fitting]
    if by_header and sheet.keys[by_header[0]] not in _VAGUE_HEADERS:
        return by_header[0]
    # Row numbers and ages fit files that are named by numbers, but only by chance.
    is_number = [all(cell.isdigit() for cell in cells if cell) for cells in sheet.columns]
    fitting = [index for index in fitting if not is_number[index]] or [
        index for index in fitting if sheet.keys[index] and index not in other_roles
    ]
    if any(named[index] != named[fitting[0]] for index in fitting):
        raise question(sheet, "Several columns name images.", fitting, "--image-column")
    return next(iter(fitting or known["image_id"]), None)


def _labels(sheet: Sheet, known: dict[str, list[int]], free: list[int], chosen: str | None) -> list[str] | None:
    if chosen:
        return next((sheet.columns[index] for index in _positions(sheet, [header_key(chosen)])), None)
    if known["label"]:
        return sheet.columns[_among_named(sheet, known["label"], known["malignancy"])]
    if (labels := _one_hot(sheet, free)) is not None:
        return labels
    if known["malignancy"]:
        return sheet.columns[known["malignancy"][0]]
    by_values = [index for index in free if _share(sheet.columns[index], meaning) >= 0.8]
    if not sheet.has_header and len(free) == 1:
        by_values = free
    return sheet.columns[by_values[0]] if len(by_values) == 1 else None


def _among_named(sheet: Sheet, named: list[int], malignancy: list[int]) -> int:
    """One of the columns whose headers say label. One that is often unknown gives way, and words beat numbers."""

    def is_complete(index: int) -> bool:
        return _share(sheet.columns[index], lambda cell: fold(cell) not in NO_VALUE | UNKNOWN) >= 0.9

    def agree(first: int, second: int) -> bool:
        ours, theirs = ([code(cell) for cell in sheet.columns[index]] for index in (first, second))
        return len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))

    candidates = list(filter(is_complete, named)) or list(filter(is_complete, malignancy)) or named
    if not all(agree(candidates[0], other) for other in candidates):
        raise question(sheet, "Several columns could be the label.", [*candidates, *malignancy], "--label-column")
    equals = [*candidates, *(index for index in malignancy if agree(candidates[0], index))]
    in_words = [index for index in equals if any(_flag(cell) is None for cell in sheet.columns[index])]
    return (in_words or equals)[0]


def _share(cells: list[str], holds: Callable[[str], object]) -> float:
    return sum(count for cell, count in Counter(cells).items() if holds(cell)) / max(len(cells), 1)


def _could_be_labels(cells: list[str]) -> bool:
    return _share(cells, bool) >= 0.8 and 2 <= len(set(cells)) <= min(MOST_CLASSES, max(len(cells) // 2, 4))


def _flag(cell: str) -> bool | None:
    """What a cell of a one-hot table says, or None if it is neither 0 nor 1."""
    words = {"": "0", "false": "0", "no": "0", "true": "1", "yes": "1", "x": "1"}
    try:
        number = float(words.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return None
    return bool(number) if number in (0, 1) else None


def _one_hot(sheet: Sheet, free: list[int]) -> list[str] | None:
    """Labels from a column for each class. Other columns of 0 and 1, such as weights, overlap and are left out."""
    flags = {index: [_flag(cell) for cell in sheet.columns[index]] for index in free}
    classes = [index for index in free if meaning(sheet.header[index]) in FULL_NAMES]
    others = [index for index in free if index not in classes and None not in flags[index] and any(flags[index])]

    def overlaps(index: int, chosen: list[int]) -> bool:
        return any(mine and theirs for other in chosen for mine, theirs in zip(flags[index], flags[other], strict=True))

    if classes:
        diagnoses = list(classes)
        classes += [index for index in others if not overlaps(index, diagnoses)]
    elif not any(overlaps(index, others[:at]) for at, index in enumerate(others)):
        classes = others
    if len(classes) < 2:
        return None
    names = [sheet.header[index] for index in classes]
    # ISIC 2017 has a column for these two of its three classes.
    is_nevus_implied = sorted(map(meaning, names)) == ["bkl", "mel"]
    labels = []
    for at, line in enumerate(sheet.lines):
        marks = [flags[index][at] for index in classes]
        if None in marks or marks.count(True) > 1:
            raise InputError(f"{sheet.name} line {line}: one of {', '.join(names)} must be 1, and the others 0.")
        labels.append(names[marks.index(True)] if True in marks else "nevus" if is_nevus_implied else "")
    return labels
