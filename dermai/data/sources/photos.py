"""Sorts a source's image files into photos and masks, and finds the photos that a table's cell names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePosixPath

from dermai.data.diagnoses import fold
from dermai.data.images import HEIC_SUFFIXES, IMAGE_SUFFIXES, UNREADABLE_SUFFIXES
from dermai.data.seen import public_id
from dermai.data.sources.archives import Entry
from dermai.errors import InputError

# An ending that marks a file as drawn from a photo. Only a sure one does so without that photo being there.
_SURE_ENDING = r"segmentation|superpixels?|mask"
_LESION_ENDING = r"segmentation|mask|lesion|seg|gt|contour|ground[_ ]?truth"
_DRAWN = re.compile(rf"(.+?)[_ .-]({_SURE_ENDING}|{_LESION_ENDING}|roi|attribute_\w+|r\d+_label\d+)")
_DRAWN_FOLDER = re.compile(r"(.*[_ -])?(masks?|segmentations?|superpixels?|ground[_ ]?truth|gt|annotations?)([_ -].*)?")
# How Roboflow, Augmentor and people's own scripts name the copies that they make of a photo.
_EXPORTED = (
    re.compile(r"(.+)_(jpe?g|png|bmp|tiff?|webp)\.rf\.[0-9a-z]+"),
    re.compile(r".*_original_(.+)\.(jpe?g|png|bmp)_[0-9a-f-]{36}"),
)
_COPY = re.compile(r"(aug(mented)?_(\d+_)?)?(.+?)([_ -]+(aug\w*|copy( ?\(?\d+\)?)?|[hv]?flip\w*|rot(ated?)?_?\d*))*")


def without_suffix(path: PurePosixPath) -> PurePosixPath:
    return path.with_suffix("") if path.suffix.lower() in IMAGE_SUFFIXES else path


def stem(path: PurePosixPath) -> str:
    return fold(without_suffix(path).name)


def shared_length(paths: Sequence[Sequence[str]]) -> int:
    """How many leading parts all of these have in common."""
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


class Photos:
    def __init__(self, entries: Sequence[Entry]) -> None:
        images = _without_repeated_tree([entry for entry in entries if entry.is_image])
        in_drawn_folder = {
            entry for entry in images if any(_DRAWN_FOLDER.fullmatch(fold(part)) for part in entry.path.parent.parts)
        }
        plain_stems = {stem(entry.path) for entry in images if entry not in in_drawn_folder}
        self.entries: list[Entry] = []
        self._by_stem: dict[str, list[Entry]] = defaultdict(list)
        self._masks: dict[str, list[Entry]] = defaultdict(list)
        for entry in images:
            name = stem(entry.path)
            match = _DRAWN.fullmatch(name)
            if match and (match[1] in plain_stems or re.fullmatch(_SURE_ENDING, match[2])):
                if re.fullmatch(_LESION_ENDING, match[2]):
                    self._masks[match[1]].append(entry)
            elif entry in in_drawn_folder and name in plain_stems:
                self._masks[name].append(entry)
            else:
                self.entries.append(entry)
                self._by_stem[name].append(entry)
        # A spreadsheet drops the leading zeros of a name such as 007.
        self._by_number = {name.lstrip("0"): name for name in self._by_stem if name.isdigit()}

    def named(self, cell: str, near: PurePosixPath | None = None) -> list[Entry]:
        """Every file that fits equally well: Kaggle ships each image twice. `near` is the table's folder."""
        typed = PurePosixPath(cell.replace("\\", "/"))
        name = stem(typed)
        files = self._by_stem.get(name) or self._by_stem.get(self._by_number.get(name, "") if name else "", [])
        if len(files) < 2:
            return files
        fits = [_fit(typed, entry.path, near) for entry in files]
        return [entry for entry, fit in zip(files, fits, strict=True) if fit == max(fits)]

    def best_formats(self) -> list[Entry]:
        """The photos, without those that lie beside themselves in a more common format."""
        return [
            entry
            for entry in self.entries
            if not any(
                other.path.parent == entry.path.parent and _format_rank(other.path) > _format_rank(entry.path)
                for other in self._by_stem[stem(entry.path)]
            )
        ]

    def mask_of(self, photo: Entry) -> Entry | None:
        masks = self._masks.get(stem(photo.path), [])
        return max(masks, key=lambda mask: shared_length([mask.path.parts, photo.path.parts]), default=None)

    def original_of(self, photo: Entry) -> str:
        """The name that a photo shares with its exported copies, or nothing."""
        name = stem(photo.path)
        if found := public_id(name):
            return found
        for pattern in _EXPORTED:
            if match := pattern.fullmatch(name):
                return match[1]
        match = _COPY.fullmatch(name)
        return match[4] if match and match[4] != name else ""


def _format_rank(path: PurePosixPath) -> int:
    suffix = path.suffix.lower()
    return 0 if suffix in UNREADABLE_SUFFIXES else 1 if suffix in HEIC_SUFFIXES else 2


def _fit(typed: PurePosixPath, path: PurePosixPath, near: PurePosixPath | None) -> tuple[int, ...]:
    """Among files of one name, a readable one is chosen first, then by the typed folders, the table's and the name."""
    folders = [[fold(part) for part in reversed(item.parent.parts)] for item in (typed, path)]
    nearness = shared_length([near.parts, path.parts]) if near else 0
    rank = _format_rank(path)
    return rank > 0, shared_length(folders), nearness, typed.name == path.name, rank, typed.stem == path.stem


def _without_repeated_tree(images: list[Entry]) -> list[Entry]:
    """Some downloads hold all their folders again, one level down."""
    top = shared_length([entry.path.parent.parts for entry in images])
    by_parts = {entry.path.parts[top:]: entry for entry in images}

    def is_repeat(entry: Entry) -> bool:
        below = entry.path.parts[top + 1 :]
        with suppress(InputError):
            return len(below) > 1 and below in by_parts and by_parts[below].read() == entry.read()
        return False

    return [entry for entry in images if not is_repeat(entry)]
