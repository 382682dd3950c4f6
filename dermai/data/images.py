"""The one path from an image file to model input, for training and for serving alike."""

import io
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from PIL import Image, ImageCms, ImageOps

from dermai.errors import InputError, LimitError

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 400 * 2**20
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp"}
# Pictures that we cannot read count as images too, so that they are reported and not passed over.
IMAGE_SUFFIXES |= {".heic", ".heif", ".avif", ".gif", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
_ALLOWED = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
CORES = int(os.environ.get("DERMAI_CORES", _ALLOWED))  # set for a job that shares a cluster's node
WORKERS = min(CORES, 8)

Item = TypeVar("Item")
Result = TypeVar("Result")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit
# Once glibc has freed a block this large, it reuses smaller ones instead of asking the kernel anew for every image.
bytes(30 * 2**20)


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitError(f"the file has {size >> 20} MB; the limit is {MAX_FILE_BYTES >> 20} MB")


def read_file(path: Path) -> bytes:
    try:
        check_file_size(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(str(error.strerror).lower()) from error


def decode(content: bytes, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """Upright 8-bit sRGB pixels, height x width x 3."""
    too_large = LimitError(f"the image has more than {max_pixels // 10**6} megapixels; scale it down")
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > max_pixels:
            raise too_large
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(_to_srgb(image))
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        raise InputError("not a JPEG, PNG, TIFF, BMP or WebP image") from error
    except (OSError, SyntaxError, ValueError, ImageCms.PyCMSError) as error:
        raise InputError(f"the image is cut off or damaged ({error})") from error


def starts_as_image(content: bytes) -> bool:
    return content.startswith((b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*")) or (
        content[8:12] == b"WEBP" or (content[:2] == b"BM" and content[6:10] == bytes(4))
    )


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode in ("I", "F"):
        raise InputError("32-bit pixels have no fixed range; save the image with 8 or 16 bits")
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB")
    if profile:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        applies = source.profile.xcolor_space.strip() == image.mode
        if applies and "sRGB" not in (source.profile.profile_description or ""):
            image = ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    return image if image.mode == "RGB" else image.convert("RGB")


def model_input(pixels: np.ndarray, size: int) -> np.ndarray:
    """The central square at `size` pixels, still 8-bit RGB: each network normalises it itself."""
    height, width = pixels.shape[:2]
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    square = pixels[top : top + side, left : left + side]
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA if side >= size else cv2.INTER_CUBIC)


def encode_jpeg(pixels: np.ndarray, quality: int = 92) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=quality)
    return stream.getvalue()


def map_images(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on threads (codecs release the GIL), with a bounded number of results held."""
    with ThreadPoolExecutor(WORKERS) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * WORKERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
