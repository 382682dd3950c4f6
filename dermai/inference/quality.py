"""Recognises photos that no answer should rest on, and names the reason."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from dermai.data.images import model_input
from dermai.inference.framing import ON_LESION, Outline
from dermai.inference.saved import Screening

MEASURED_SIZE = 224
BLUR_DEVIATIONS = (0.8, 1.6, 3.2)
RIM = 13  # the side of the square by which the lit field is eroded
CONTRAST_QUANTILE = 0.95
SURE_LOGIT = 2
FILLED_SHARE = 0.93
USUAL_LIMITS = Screening(
    framing=ON_LESION, min_side=112, min_sharpness=0.51, min_lesion_logit=1.0, max_cut=0.85, max_novelty=2.5
)
FLAGGED_SHARE = 0.004
"""Each limit is relaxed until it flags no more of a model's own training images than this."""

ADVICE = {
    "not dermoscopy": "Use a dermoscopic image, like those that the model was trained on.",
    "too small": "Use the original file, not a thumbnail.",
    "no lesion": "Take it again with the lesion in view.",
    "blurred": "Take it again in focus.",
    "lesion cut by the frame": "Take it again with the whole lesion in view.",
}
"""Each reason why a photo is unusable, and what to do about it."""


class Quality(NamedTuple):
    side: float
    """The photo's shorter side, in pixels."""
    sharpness: float
    lesion_logit: float
    """How sure the segmenter is of its surest cell."""
    cut: float


def measure_quality(pixels: np.ndarray, outline: Outline) -> Quality:
    side = min(pixels.shape[:2])
    return Quality(side, _sharpness(pixels, outline), float(outline.logits.max()), _cut(outline))


def screen(quality: Quality, novelty: np.ndarray, is_blank: np.ndarray, limits: Screening) -> list[tuple[str, Any]]:
    """Each reason why a photo may be unusable, and whether it applies. The first that does is named.

    A small or blurred photo looks foreign too, so those come before `not dermoscopy`.
    """
    has_lesion = np.greater_equal(quality.lesion_logit, limits.min_lesion_logit)
    return [
        ("no lesion", is_blank),
        ("too small", quality.side < limits.min_side),
        ("blurred", has_lesion & (quality.sharpness < limits.min_sharpness)),
        ("not dermoscopy", ~(novelty <= limits.max_novelty)),
        ("no lesion", ~has_lesion),
        ("lesion cut by the frame", quality.cut > limits.max_cut),
    ]


def unusable_warning(reason: str) -> str:
    return f"This photo is unusable: {reason}. {ADVICE[reason]}"


def fit_screening(qualities: list[Quality], limits: Screening = USUAL_LIMITS) -> Screening:
    """The limits, relaxed where they would turn down the kind of image that a model learned from."""
    lowest = Quality(*np.quantile(qualities, FLAGGED_SHARE, axis=0, method="lower").tolist())
    highest = Quality(*np.quantile(qualities, 1 - FLAGGED_SHARE, axis=0, method="higher").tolist())
    relaxed = {
        "min_side": min(limits.min_side, lowest.side),
        "min_sharpness": min(limits.min_sharpness, lowest.sharpness),
        "min_lesion_logit": min(limits.min_lesion_logit, lowest.lesion_logit),
        "max_cut": max(limits.max_cut, highest.cut),
    }
    return limits.model_copy(update=relaxed)


def _sharpness(pixels: np.ndarray, outline: Outline) -> float:
    """The contrast of fine structures over that of coarse ones. Blur lowers it; a faint lesion does not."""
    size = min(MEASURED_SIZE, *pixels.shape[:2])
    grey = cv2.cvtColor(model_input(pixels, size), cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, middle, coarse = (cv2.GaussianBlur(grey, (0, 0), deviation)[::2, ::2] for deviation in BLUR_DEVIATIONS)
    # The rim of the lit field is an edge of the lens, and says nothing of the focus.
    inside = cv2.erode(model_input(outline.field, len(fine)), np.ones((RIM, RIM), np.uint8)) > 0
    if not inside.any():
        return 1.0
    fine_contrast = np.quantile(np.abs(fine - middle)[inside], CONTRAST_QUANTILE)
    coarse_contrast = np.quantile(np.abs(middle - coarse)[inside], CONTRAST_QUANTILE)
    return float(fine_contrast / (coarse_contrast + 1e-6))


def _cut(outline: Outline) -> float:
    """The lesion's width at an edge of the photo, over its greatest width. Near 1, half of it or more lies outside.

    A lesion that reaches the opposite edge too merely fills the photo, as large ones do under a dermoscope.
    """
    cuts = [0.0]
    if outline.lesion.any() and min(outline.lesion.shape) > 2:
        for turns in range(4):
            widths = np.rot90(outline.lesion, turns).sum(1)
            is_sure = np.rot90(outline.logits, turns)[1].max() > SURE_LOGIT
            if is_sure and np.flatnonzero(widths).max() < FILLED_SHARE * len(widths):
                cuts.append(widths[1] / widths.max())
    return float(max(cuts))
