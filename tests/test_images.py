import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms
from support import SHARED, encoded, needs_shared, picture

from dermai.data.images import decode, model_input
from dermai.errors import InputError, LimitError
from dermai.parallel import map_images

CLEAN = picture(0)


def rotated(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(CLEAN.transpose(Image.Transpose.ROTATE_90), kind, exif=exif, quality=100, subsampling=0)


@pytest.mark.parametrize(
    ("content", "tolerance"),
    [
        pytest.param(encoded(CLEAN, "BMP"), 0, id="bmp"),
        pytest.param(encoded(CLEAN, "TIFF", compression="tiff_lzw"), 0, id="tiff"),
        pytest.param(encoded(CLEAN, "WEBP", lossless=True), 0, id="webp"),
        pytest.param(encoded(CLEAN.convert("RGBA")), 0, id="alpha"),
        pytest.param(encoded(CLEAN.convert("CMYK"), "TIFF"), 0, id="cmyk tiff"),
        pytest.param(encoded(CLEAN.convert("CMYK"), "JPEG", quality=100), 3, id="cmyk jpeg"),
        pytest.param(encoded(CLEAN, "JPEG", quality=100, subsampling=0, progressive=True), 4, id="progressive"),
        pytest.param(
            encoded(CLEAN, "MPO", save_all=True, append_images=[picture(1)], quality=100, subsampling=0), 4, id="mpo"
        ),
        pytest.param(rotated("PNG"), 0, id="exif png"),
        pytest.param(rotated("JPEG"), 4, id="exif jpeg"),
        pytest.param(
            encoded(CLEAN, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()), 0, id="icc"
        ),
        *(
            pytest.param(cv2.imencode(kind, np.uint16(CLEAN)[..., ::-1] * 257)[1].tobytes(), 0, id=f"16-bit {kind}")
            for kind in (".png", ".tiff")
        ),
    ],
)
def test_saved_forms_give_the_clean_pixels(content, tolerance):
    np.testing.assert_allclose(decode(content).astype(int), np.array(CLEAN, int), atol=tolerance)


def test_grey_is_the_same_at_8_and_16_bits():
    grey = CLEAN.convert("L")
    expected = np.array(grey.convert("RGB"))
    np.testing.assert_array_equal(decode(encoded(grey)), expected)
    np.testing.assert_array_equal(decode(encoded(Image.fromarray(np.uint16(grey) * 257))), expected)


def test_channels_are_rgb_and_the_centre_is_cropped():
    pixels = np.zeros((10, 30, 3), np.uint8)
    pixels[:, 10:20, 0] = 255
    assert (model_input(decode(encoded(Image.fromarray(pixels))), 4) == [255, 0, 0]).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (700, 3)])
def test_any_shape_gives_a_square(shape):
    assert model_input(np.zeros((*shape, 3), np.uint8), 32).shape == (32, 32, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "WEBP"])
def test_cut_off_files_are_refused(kind):
    content = encoded(picture(0, (200, 150)), kind)
    for share in (0, 0.01, 0.5, 0.9):
        with pytest.raises(InputError):
            decode(content[: int(len(content) * share)])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "WEBP"])
def test_damage_never_escapes_as_another_error(kind):
    random, refused = np.random.default_rng(0), 0
    for _ in range(100):
        content = np.frombuffer(encoded(CLEAN, kind), np.uint8).copy()
        content[random.integers(0, 160, 3)] = random.integers(0, 256, 3)
        try:
            assert decode(content.tobytes(), 10**6).shape[2] == 3
        except InputError:
            refused += 1
    assert refused


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = bytearray(encoded(CLEAN))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(LimitError, match="120 megapixels"):
        decode(bytes(content))


def test_a_50_megapixel_photo_is_read():
    assert decode(encoded(Image.new("RGB", (8200, 6150), "red"), "JPEG")).shape == (6150, 8200, 3)


def test_map_images_keeps_order_and_does_not_run_far_ahead():
    items = iter(range(1000))
    results = map_images(lambda item: item * 2, items)
    assert [next(results) for _ in range(3)] == [0, 2, 4]
    assert next(items) < 50


@needs_shared
def test_a_full_size_original_gives_the_input_of_its_reduced_copy():
    original = SHARED / "originals/ISIC_0024306.jpg"
    reduced = SHARED / "ham10000/HAM10000_images_part_1" / original.name
    first, second = (model_input(decode(path.read_bytes()), 112).astype(int) for path in (original, reduced))
    assert np.abs(first - second).mean() < 2
