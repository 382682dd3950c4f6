"""Reads the labels of one or several sources into one table, without opening any image."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import pandas as pd

from dermai.config import NAMED_SOURCES, Source
from dermai.console import progress
from dermai.data.diagnoses import fold, is_ham10000
from dermai.data.generated import generate
from dermai.data.images import encode_jpeg
from dermai.data.sample import PREFIX
from dermai.data.seen import public_id
from dermai.data.sources.archives import Entry, list_entries
from dermai.data.sources.classes import join_classes, settle_labels
from dermai.data.sources.columns import Row
from dermai.data.sources.download import download
from dermai.data.sources.matching import labelled_rows
from dermai.data.sources.photos import Photos, stem, without_suffix
from dermai.errors import InputError

GENERATED_LESIONS = 600


@dataclass(frozen=True)
class Labelled:
    rows: list[Row]
    masks: dict[Entry, Entry]
    """The lesion's mask, for each photo that has one."""

    @property
    def classes(self) -> list[str]:
        return sorted({row.values["label"] for row in self.rows if "label" in row.values})


def read_labels(
    sources: Sequence[Source], stack: ExitStack, specific: bool = False, generated_lesions: int = GENERATED_LESIONS
) -> Labelled:
    """The files stay readable until `stack` closes. `specific` keeps each image's most specific diagnosis."""
    by_source = {}
    masks = {}
    for name, source in zip(_source_names(sources), sources, strict=True):
        try:
            entries = _entries(source.source, stack, generated_lesions)
            photos = Photos(entries)
            rows = labelled_rows(entries, photos, source)
            _name_images(rows, photos)
            by_source[name] = settle_labels(rows, source, specific or len(sources) > 1)
        except InputError as error:
            if len(sources) == 1:
                raise
            raise type(error)(f"In {name}: {error}") from error
        origin = _origin(source, [row.values["image_id"] for row in by_source[name]])
        for row in rows:
            row.values |= {"source": name, "origin": origin}
            if row.files and (mask := photos.mask_of(row.files[0])):
                masks[row.files[0]] = mask
    if len(sources) > 1:
        by_source = join_classes(by_source)
        _keep_ids_apart(by_source)
    return Labelled([row for rows in by_source.values() for row in rows], masks)


def _origin(source: Source, image_ids: list[str]) -> str:
    if source.source == "generated" or all(name.startswith(PREFIX) for name in image_ids):
        return "generated"
    return "ham10000" if is_ham10000(image_ids) else "other"


def _source_names(sources: Sequence[Source]) -> list[str]:
    """A source is named after its folder or zip. A name that is taken gets a number."""
    names: list[str] = []
    for source in sources:
        base = source.name or Path(source.source).resolve().name.removesuffix(".zip")
        numbered = (f"{base}-{number}" for number in range(2, len(sources) + 2))
        names.append(next(name for name in (base, *numbered) if name not in names))
    return names


def _entries(source: str, stack: ExitStack, generated_lesions: int) -> list[Entry]:
    if source != "generated":
        return list_entries(download(source) if source in NAMED_SOURCES else Path(source), stack)
    rows = []
    entries = []
    for row, pixels in progress("Drawing", generate(generated_lesions), unit="image"):
        rows.append(row)
        entries.append(Entry(PurePosixPath(f"{row['image_id']}.jpg"), partial(bytes, encode_jpeg(pixels))))
    table = pd.DataFrame(rows).to_csv(index=False).encode()
    return [*entries, Entry(PurePosixPath("labels.csv"), partial(bytes, table))]


def _name_images(rows: list[Row], photos: Photos) -> None:
    """An image's id is its file's name, with its path if it takes that to tell it from others."""
    found = [row for row in rows if row.files]
    stems = Counter(without_suffix(path).name for path in {row.files[0].path for row in found})
    originals = {row.files[0]: photos.original_of(row.files[0]) for row in found}
    copied = set(originals.values())
    for row in found:
        file = row.files[0]
        name = without_suffix(file.path).name
        row.values["image_id"] = name if stems[name] == 1 else str(file.path)
        if original := originals[file] or (stem(file.path) if stem(file.path) in copied else ""):
            row.values["original"] = original


def _keep_ids_apart(by_source: dict[str, list[Row]]) -> None:
    """An id that an earlier source has too gets its source's name in front. Public ids mean the same everywhere."""
    for column in ("image_id", "lesion_id", "patient_id", "original"):
        taken: set[str] = set()
        for name, rows in by_source.items():
            own = [row.values for row in rows if column in row.values]
            for values in own:
                is_shared = column != "image_id" and public_id(values[column])
                if fold(values[column]) in taken and not is_shared:
                    values[column] = f"{name}/{values[column]}"
            taken |= {fold(values[column]) for values in own}
