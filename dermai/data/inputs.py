"""The images that a Python caller hands over: paths, folders, bytes, open files, PIL images and arrays."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dermai.data.images import MAX_PIXELS, decode, read_file, upright_pixels
from dermai.data.sources.archives import find_images
from dermai.errors import InputError, LimitError

CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Photo:
    name: str
    """Its path, or its position among the images given."""
    pixels: Callable[[], np.ndarray]
    """Gives height x width x 3, 8-bit RGB, or raises InputError."""
    content: Callable[[], bytes] | None = None
    """Gives the file's bytes, if it came as a file."""


def file_photo(name: str, content: Callable[[], bytes]) -> Photo:
    return Photo(name, lambda: decode(content()), content)


def as_photos(images: Any) -> list[Photo]:
    """One image or many, in order. A folder stands for the images below it."""
    photos: list[Photo] = []
    for item in [images] if _is_one(images) else images:
        name = str(len(photos))
        if isinstance(item, str | os.PathLike):
            paths = find_images([Path(item).expanduser()])
            photos += [file_photo(str(path), partial(read_file, path)) for path in paths]
        elif isinstance(item, bytes | bytearray | memoryview):
            photos.append(file_photo(name, partial(bytes, item)))
        elif hasattr(item, "read"):
            photos.append(file_photo(name, partial(bytes, item.read())))
        elif isinstance(item, Image.Image):
            photos.append(Photo(name, partial(upright_pixels, item)))
        elif hasattr(item, "__array__"):
            photos.append(Photo(name, partial(array_pixels, np.asarray(item))))
        else:
            raise InputError(f"Image {name} is a {type(item).__name__}. Give paths, bytes, PIL images or arrays.")
    return photos


def _is_one(images: Any) -> bool:
    if isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read"):
        return True
    if hasattr(images, "shape"):
        return len(images.shape) in (2, 3)  # a list of paths has one axis, and a batch of pictures four
    return not isinstance(images, Iterable)


def array_pixels(array: np.ndarray) -> np.ndarray:
    """Grey, RGB or RGBA, with the channels last. Values run to 255, to 1 as floats, or to 65,535 as 16 bits."""
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNELS)):
        raise InputError(f"the array's shape is {array.shape}; it must be height x width x 3, in RGB order")
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise LimitError(f"the image has more than {MAX_PIXELS // 10**6} megapixels; scale it down")
    if array.dtype.kind not in "uif":
        raise InputError(f"the array holds {array.dtype}, not pixel values")
    if array.dtype == np.uint16 and array.max() > 255:
        array = array >> 8
    elif array.dtype.kind == "f" and array.max() <= 1:
        array = array * 255
    if not 0 <= array.min() <= array.max() <= 255:
        raise InputError("the array's values are not from 0 to 255 or from 0 to 1; do not normalise it")
    if array.dtype != np.uint8:
        array = np.round(array).astype(np.uint8)
    return upright_pixels(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array))
