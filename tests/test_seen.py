"""A model knows altered copies of its training images, and does not take other lesions for them."""

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import SHARED, needs_shared

from dermai.data.generated import generate
from dermai.data.images import decode, encode_jpeg
from dermai.data.seen import fingerprints, recognise, stored_thumbnail, thumbnail


def cropped(pixels, top, bottom):
    height, width = pixels.shape[:2]
    return pixels[round(top * height) : round(bottom * height), round(top * width) : round(bottom * width)]


ALTERATIONS = {
    "squeezed": lambda pixels: cv2.resize(pixels, (224, 224), interpolation=cv2.INTER_AREA),
    "brighter": lambda pixels: cv2.convertScaleAbs(pixels, alpha=1.02),
    "turned": np.rot90,
    "tilted": lambda pixels: np.asarray(Image.fromarray(pixels).rotate(17, Image.Resampling.BILINEAR)),
    "flipped": np.fliplr,
    "cropped": lambda pixels: cropped(pixels, 0.05, 0.95),
    "cropped at one side": lambda pixels: cropped(pixels, 0, 0.95),
    "central square": lambda pixels: pixels[:, pixels.shape[1] // 8 : -pixels.shape[1] // 8],
}


def described(images, names):
    sizes = pd.DataFrame([pixels.shape[:2] for pixels in images], columns=["height", "width"])
    return sizes.assign(image_id=names, lesion_id=names), np.array([thumbnail(pixels) for pixels in images])


def memory_of(images, names=None):
    """The last tenth is its test part."""
    table, thumbnails = described(images, names or [f"known{number}" for number in range(len(images))])
    is_training = np.arange(len(images)) < 0.9 * len(images)
    return fingerprints(table, np.array([stored_thumbnail(item) for item in thumbnails]), is_training)


def recognised(memory, images, names=None):
    resaved = [decode(encode_jpeg(np.ascontiguousarray(pixels), 85)) for pixels in images]
    return recognise(memory, *described(resaved, names or [f"new{number}" for number in range(len(images))]))


@pytest.fixture(
    scope="module", params=["generated", pytest.param("real", marks=[needs_shared, pytest.mark.integration])]
)
def lesions(request):
    """Photos of different lesions: those that a model knows, its memory of them, and others."""
    if request.param == "generated":
        images = [pixels for row, pixels in generate(200) if row["image_id"].endswith("_0")]
    else:
        names = pd.read_csv(SHARED / "ham10000/HAM10000_metadata.csv").drop_duplicates("lesion_id")["image_id"][::5]
        paths = {path.stem: path for path in (SHARED / "ham10000").rglob("*.jpg")}
        images = [decode(paths[name].read_bytes()) for name in names.sample(frac=1, random_state=0)]
    known, others = images[: 2 * len(images) // 3], images[2 * len(images) // 3 :]
    return known, memory_of(known), others


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_altered_copies_are_recognised(lesions, alteration):
    known, memory, _ = lesions
    assert recognised(memory, [ALTERATIONS[alteration](pixels) for pixels in known[:100]]).training.mean() >= 0.95


def test_other_lesions_are_not_and_the_test_part_is_told_apart(lesions):
    known, memory, others = lesions
    assert recognised(memory, others).training.mean() < 0.005
    found = recognised(memory, known[-5:])
    assert (found.test.all(), found.training.any()) == (True, False)


def test_a_public_id_inside_a_name_is_known():
    first, second = (pixels for row, pixels in list(generate(20))[::10][:2])
    memory = memory_of([first], ["ISIC_0012345"])
    found = recognised(memory, [second] * 3, ["ISIC_0012345_flip", "aug-isic_0012345", "ISIC_00123456"])
    assert found.training.tolist() == [True, True, False]
