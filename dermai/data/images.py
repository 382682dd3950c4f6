"""The one path from an image file to model input, for training and for serving alike."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from pillow_heif import register_heif_opener

from dermai.errors import InputError, LimitError

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 400 * 2**20
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "HEIF")
COMMON_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp"}
HEIC_SUFFIXES = {".heic", ".heif"}
# Pictures that we cannot read count as images too, so that they are reported and not passed over.
UNREADABLE_SUFFIXES = {".avif", ".gif", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
IMAGE_SUFFIXES = COMMON_SUFFIXES | HEIC_SUFFIXES | UNREADABLE_SUFFIXES
# What makes a picture upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors write megabytes of history into one chunk
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # about metadata that is not used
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
    with _decoder_errors(max_pixels):
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    return upright_pixels(image, max_pixels)


def count_pixels(file: BinaryIO, max_pixels: int = MAX_PIXELS) -> int:
    """From the header alone. The file is left at its start."""
    with _decoder_errors(max_pixels):
        width, height = Image.open(file, formats=FORMATS).size
        file.seek(0)
        if width * height > max_pixels:
            raise Image.DecompressionBombError
        return width * height


def upright_pixels(image: Image.Image, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """As `decode`, for an image that is already open. It is left as it is."""
    with _decoder_errors(max_pixels):
        if image.width * image.height > max_pixels:
            raise Image.DecompressionBombError
        image.load()
        turn = _upright_turn(image)
        image = _to_srgb(image)
        return np.asarray(image if turn is None else image.transpose(turn))


@contextmanager
def _decoder_errors(max_pixels: int) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"the image has more than {max_pixels // 10**6} megapixels; scale it down") from error
    except Image.UnidentifiedImageError as error:
        raise InputError("not a JPEG, PNG, TIFF, BMP, WebP or HEIC image") from error
    except Exception as error:  # decoders raise errors of every kind
        raise InputError(f"the image is cut off or damaged ({error})") from error


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also writes the metadata anew, and fails on any odd entry."""
    with suppress(Exception):
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def starts_as_image(content: bytes) -> bool:
    is_bmp = content[:2] == b"BM" and content[6:10] == bytes(4)
    is_webp_or_heic = content[8:12] in (b"WEBP", b"heic", b"heix")
    return content.startswith((b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*")) or is_bmp or is_webp_or_heic


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode in ("I", "F"):
        raise InputError("32-bit pixels have no fixed range; save the image with 8 or 16 bits")
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.has_transparency_data:
        transparent = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(transparent, mask=transparent)
    if profile:
        with suppress(Exception):  # a profile that cannot be applied is passed over, as viewers do
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            applies = source.profile.xcolor_space.strip() == image.mode
            if applies and "sRGB" not in (source.profile.profile_description or ""):
                target = ImageCms.createProfile("sRGB")
                image = ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
    return image if image.mode == "RGB" else image.convert("RGB")


class Square(NamedTuple):
    """The part of a picture that a model sees, in pixels."""

    top: int
    left: int
    side: int


def central_square(pixels: np.ndarray) -> Square:
    height, width = pixels.shape[:2]
    side = min(height, width)
    return Square(top=(height - side) // 2, left=(width - side) // 2, side=side)


def model_input(pixels: np.ndarray, size: int, frame: Square | None = None) -> np.ndarray:
    """The frame, by default the central square, at `size` pixels. It stays 8-bit RGB: each network scales it itself."""
    top, left, side = frame or central_square(pixels)
    square = pixels[top : top + side, left : left + side]
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA if side >= size else cv2.INTER_CUBIC)


def encode_jpeg(pixels: np.ndarray, quality: int = 92) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=quality)
    return stream.getvalue()
