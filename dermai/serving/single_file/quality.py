"""The measures of `inference/quality.py`, for a traced photo of 3 x height x width."""

from typing import Any

import numpy as np

from dermai.inference.framing import Outline
from dermai.inference.quality import (
    BLUR_DEVIATIONS,
    CONTRAST_QUANTILE,
    FILLED_SHARE,
    MEASURED_SIZE,
    RIM,
    SURE_LOGIT,
    Quality,
)
from dermai.serving.single_file import pictures
from dermai.serving.single_file.tracing import count_to

GREY = np.array([0.299, 0.587, 0.114])


def measure_quality(photo: Any, outline: Outline) -> Quality:
    side = pictures.central_square(photo).side
    return Quality(side, _sharpness(photo, outline), outline.logits.max(), _cut(outline))


def _sharpness(photo: Any, outline: Outline) -> Any:
    centre = pictures.central_square(photo)
    square = pictures.model_input(photo, np.minimum(MEASURED_SIZE, centre.side), centre)
    grey = np.rint((square * GREY[:, None, None]).sum(0))
    fine, middle, coarse = (pictures.blur(grey, deviation)[::2, ::2] for deviation in BLUR_DEVIATIONS)
    field = pictures.model_input(outline.field, fine.shape[0], pictures.central_square(outline.field))
    inside = pictures.largest_nearby(field == 0, RIM) == 0
    fine_contrast = pictures.quantile(np.abs(fine - middle), inside, CONTRAST_QUANTILE)
    coarse_contrast = pictures.quantile(np.abs(middle - coarse), inside, CONTRAST_QUANTILE)
    return np.where(inside.any(), fine_contrast / (coarse_contrast + 1e-6), 1)


def _cut(outline: Outline) -> Any:
    cuts = []
    for axis in (0, 1):
        widths = outline.lesion.sum(axis)
        surest = outline.logits.max(axis)
        last = widths.shape[0] - 1
        for distances in (count_to(last + 1), last - count_to(last + 1)):  # from one edge, then from the other
            second = (distances == 1).argmax()
            is_cut = (surest[second] > SURE_LOGIT) & ((distances * (widths > 0)).max() < FILLED_SHARE * (last + 1))
            cuts.append(is_cut * widths[second] / np.maximum(widths.max(), 1))
    return np.stack(cuts).max() * (np.minimum(*outline.lesion.shape) > 2)
