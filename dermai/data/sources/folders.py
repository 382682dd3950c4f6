"""Takes labels, and a given split, from the names of folders."""

import re
from collections import Counter
from collections.abc import Iterable

from dermai.data.diagnoses import fold
from dermai.data.sources.columns import Row
from dermai.data.sources.photos import Photos, shared_length
from dermai.errors import InputError

PARTS = {"test": "test", "testing": "test", "holdout": "test"} | dict.fromkeys(
    ("train", "training", "val", "valid", "validation", "dev"), "train"
)
_PLACE_FOR_IMAGES = re.compile(r"^(images?|imgs?|photos|jpe?g|png|dicom|data)$|_images|_input$|_data$", re.IGNORECASE)
_NUMBERED = re.compile(r"(^|[\W_])(part|batch|fold|patient|pat|case|lesion|visit|shard)[\W_]*\d+$|\d{3}", re.IGNORECASE)
_WAY_OUT = "Give a table with --labels, or make one folder per class."


def part_in(names: Iterable[str]) -> str:
    """The last of these words that names a part, or nothing."""
    return next((name for name in reversed(list(names)) if fold(name) in PARTS), "")


def rows_from_folders(photos: Photos) -> list[Row]:
    images = photos.best_formats()
    folders = [[part for part in entry.path.parent.parts if fold(part) not in PARTS] for entry in images]
    depth = shared_length([parts for parts in folders if parts])
    depth = min(depth, max(map(len, folders)) - 1)
    below = Counter(inner for _, inner in {tuple(parts[depth : depth + 2]) for parts in folders if parts[depth + 1 :]})
    if repeated := [name for name, count in below.items() if count > 1 and not _PLACE_FOR_IMAGES.search(name)]:
        raise InputError(
            f"Several folders hold one named {min(repeated)!r}, so either level could be the class. {_WAY_OUT}"
        )
    _check_classes({parts[depth] for parts in folders if 0 <= depth < len(parts)})
    rows = []
    for entry, parts in zip(images, folders, strict=True):
        values = {"image_id": entry.path.name}
        if depth < len(parts):
            values["label"] = parts[depth].strip()
        if part := part_in(entry.path.parent.parts):
            values["part"] = part
        rows.append(Row(str(entry.path), values, [entry]))
    return rows


def _check_classes(names: set[str]) -> None:
    """Folders that are named for images, or numbered as batches, patients or lesions are, hold no class."""
    if not names:
        raise InputError(f"Found images but no labels. {_WAY_OUT}")
    one_pattern = len({re.sub(r"\d+", "0", name) for name in names}) == 1
    is_numbered = one_pattern and all(_NUMBERED.search(name) for name in names)
    if is_numbered or all(_PLACE_FOR_IMAGES.search(name) for name in names):
        raise InputError(f"Found images but no labels: folders such as {min(names)!r} are no classes. {_WAY_OUT}")
