"""Finding the lesion, framing it, and recognising photos that are unusable."""

import cv2
import numpy as np
import pytest
from support import SHARED, needs_shared, picture

from dermai.data.generated import generate
from dermai.data.images import decode
from dermai.inference.framing import USUAL_LIGHT, Framer, trunk_input
from dermai.inference.quality import USUAL_LIMITS, fit_screening, measure_quality, screen
from dermai.inference.saved import Preprocessing, is_intact
from dermai.inference.segmenter import PACKAGED

FRAMER = Framer()
SKIN = (222, 178, 160)


def photo(centre, radius=45, size=(480, 300), seed=0):
    """A mottled brown disc on textured skin, and its mask."""
    random = np.random.default_rng(seed)
    mask = cv2.circle(np.zeros(size[::-1], np.uint8), centre, radius, 1, -1)
    texture = cv2.GaussianBlur(random.normal(0, 1, size[::-1]), (0, 0), 1.2)[..., None]
    pixels = np.where(mask[..., None], (110, 70, 55) + 90 * texture, SKIN + 12 * texture)
    return np.clip(pixels, 0, 255).astype(np.uint8), mask


def reason_unusable(quality, novelty, limits):
    return next((name for name, applies in screen(quality, np.asarray(novelty), np.False_, limits) if applies), "")


def reason(pixels, novelty=0.0):
    return reason_unusable(measure_quality(pixels, FRAMER.outline(pixels)), novelty, USUAL_LIMITS)


def test_the_packaged_segmenter_is_whole():
    assert is_intact(PACKAGED)


@pytest.mark.parametrize("seed", range(10))
def test_the_frame_holds_a_lesion_anywhere_in_a_wide_photo(seed):
    centre = np.random.default_rng(seed).integers([55, 55], [645, 245]).tolist()
    pixels, mask = photo(centre, size=(700, 300), seed=seed)
    top, left, side = FRAMER.frame(pixels)
    assert mask[top : top + side, left : left + side].sum() > 0.98 * mask.sum()
    assert side < 200


def test_the_frame_leaves_out_a_black_ring():
    pixels, _ = photo((240, 150), radius=85)
    lit = cv2.circle(np.zeros(pixels.shape[:2], np.uint8), (240, 150), 140, 1, -1)
    top, left, side = FRAMER.frame(pixels * lit[..., None])
    assert lit[top : top + side, left : left + side].mean() > 0.98


@pytest.mark.parametrize("seed", range(30))
def test_any_picture_gets_a_frame_inside_it(seed):
    width, height = np.random.default_rng(seed).choice([1, 2, 7, 130, 900], 2).tolist()
    pixels = np.asarray(picture(seed, (width, height))) // [1, 4, 255][seed % 3]
    outline = FRAMER.outline(pixels)
    top, left, side = outline.frame
    assert 0 <= top < top + side <= height
    assert 0 <= left < left + side <= width
    assert np.isfinite(measure_quality(pixels, outline)).all()


def test_white_balance_undoes_a_colour_cast():
    pixels, _ = photo((240, 150))
    balanced = Preprocessing(input_size=64, light=USUAL_LIGHT)
    plain, tinted = (
        trunk_input(cv2.transform(pixels, np.diag(gains)), balanced, None) for gains in ([1.0] * 3, [0.8, 1, 1.2])
    )
    assert np.abs(plain.astype(int) - tinted).mean() < 1


def test_each_kind_of_unusable_photo_is_named():
    pixels, _ = photo((240, 150), radius=80)
    assert reason(pixels) == ""
    assert reason(cv2.GaussianBlur(pixels, (0, 0), 5)) == "blurred"
    assert reason(cv2.resize(pixels, (72, 54), interpolation=cv2.INTER_AREA)) == "too small"
    assert reason(photo((0, 0), radius=0)[0]) == "no lesion"
    assert reason(photo((0, 150), radius=80)[0]) == "lesion cut by the frame"
    assert reason(pixels, novelty=9) == "not dermoscopy"


def test_a_model_accepts_the_kind_of_image_that_it_learned_from():
    small = [cv2.resize(pixels, (64, 48)) for _, pixels in generate(20)]
    qualities = [measure_quality(pixels, FRAMER.outline(pixels)) for pixels in small]
    assert {reason_unusable(quality, 0, fit_screening(qualities)) for quality in qualities} == {""}


@needs_shared
def test_dice_on_masks_that_the_segmenter_did_not_train_on():
    folder, scores = SHARED / "isic2017", []
    held_out = [*sorted(folder.glob("*Training_Data/*.jpg"))[::10], *folder.glob("*Validation_Data/*.jpg")]
    masks = {path.stem.removesuffix("_segmentation"): path for path in folder.rglob("*.png")}
    for path in held_out:
        truth = decode(masks[path.stem].read_bytes())[..., 0] > 127
        found = FRAMER.outline(decode(path.read_bytes())).mask(*truth.shape) > 0
        scores.append(2 * np.sum(found & truth) / (found.sum() + truth.sum()))
    assert np.mean(scores) >= 0.85
