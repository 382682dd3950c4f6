"""Writes images and labels that a Python caller holds as a folder, which is then read like any other source."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from dermai.data.inputs import Photo, as_photos
from dermai.errors import InputError
from dermai.files import replacing
from dermai.parallel import map_images


def one_for_each(values: Any, photos: Sequence[Photo], what: str) -> list[Any]:
    items = [values] if isinstance(values, str) else list(values)
    if len(items) != len(photos):
        raise InputError(f"There are {len(photos)} images but {len(items)} {what}. Give one for each image.")
    return items


def write_source(folder: Path, images: Any, labels: Any, lesions: Any = None) -> Path:
    """A file keeps its name and its bytes. Other images are numbered, and saved without loss."""
    photos = as_photos(images)
    table = pd.DataFrame({"label": one_for_each(labels, photos, "labels")})
    if lesions is not None:
        table["lesion_id"] = one_for_each(lesions, photos, "lesions")
    stems = [Path(photo.name).stem for photo in photos]
    are_distinct = len({stem.casefold() for stem in stems}) == len(stems)

    def write(position: int) -> str:
        photo = photos[position]
        name = f"{stems[position]}.png" if are_distinct else f"{position}-{stems[position]}.png"
        try:
            content = photo.content() if photo.content else _lossless(photo)
        except InputError as error:
            raise InputError(f"Image {photo.name}: {error}") from error
        path = (folder / name).with_suffix(Path(photo.name).suffix or ".png")
        with replacing(path) as temporary:
            temporary.write_bytes(content)
        return path.name

    folder.mkdir(parents=True, exist_ok=True)
    table.insert(0, "image_id", list(map_images(write, range(len(photos)))))
    table.to_csv(folder / "labels.csv", index=False)
    return folder


def _lossless(photo: Photo) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(photo.pixels()).save(stream, "PNG", compress_level=1)
    return stream.getvalue()
