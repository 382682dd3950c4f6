"""`inference/framing.py` step by step, without the branches, loops and OpenCV calls that ONNX lacks.

A photo is a traced array of 3 x height x width. tests/test_single_file.py holds the two to the same frames.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dermai.data.images import Square
from dermai.inference import segmenter
from dermai.inference.framing import DARK_LEVEL, DARK_SHARE, GRID, Outline
from dermai.inference.saved import Framing, Preprocessing
from dermai.serving.single_file import pictures
from dermai.serving.single_file.tracing import count_to

SLOPES = np.linspace(-1, 1, 257)
"""Of the lines that bound a convex hull."""
FAR = 1e6


def outline(photo: Any, framing: Framing, run_segmenter: Callable[[Any], Any]) -> Outline:
    _, height, width = photo.shape
    rows, columns = (np.maximum(1, np.rint(length * GRID / np.maximum(height, width))) for length in (height, width))
    detail = np.where(
        width > 4 * columns,
        pictures.halve(pictures.resize_linear_bytes(photo, 4 * rows, 4 * columns)),
        pictures.resize_linear_bytes(photo, 2 * rows, 2 * columns),
    )
    field = _lit_field(pictures.halve(detail))
    top, field_height = pictures.extent(field.any(1))
    left, field_width = pictures.extent(field.any(0))
    inside = detail[:, 2 * top : 2 * (top + field_height), 2 * left : 2 * (left + field_width)]
    found = pictures.resize_linear(run_segmenter(_segmenter_input(inside)), field_height, field_width)
    own_rows = np.clip(count_to(rows) - top, 0, field_height - 1)
    own_columns = np.clip(count_to(columns) - left, 0, field_width - 1)
    logits = np.where(field, found[own_rows, own_columns], -10)
    evidence = pictures.region_sums(logits > 0, logits)
    lesion = evidence > evidence.max() / 3

    frame = _choose_frame(lesion, field, framing)
    side = np.maximum(1, np.rint(np.minimum(frame.side * height / rows, frame.side * width / columns)))
    in_pixels = Square(
        top=np.minimum(np.rint(frame.top * height / rows), height - side),
        left=np.minimum(np.rint(frame.left * width / columns), width - side),
        side=side,
    )
    return Outline(lesion, field, logits, in_pixels)


def trunk_input(photo: Any, preprocessing: Preprocessing, frame: Square) -> Any:
    """3 x size x size."""
    square = pictures.model_input(photo, preprocessing.input_size, frame)
    if preprocessing.light is None:
        return square
    light = np.maximum(((square[:, ::4, ::4] / 255) ** 6).mean((1, 2)) ** (1 / 6), 0.05)
    return pictures.as_bytes(square * (preprocessing.light / light)[:, None, None])


def deviations(picture: Any) -> Any:
    """Of each channel, 3 x 1 x 1."""
    centred = picture - picture.mean((1, 2), keepdims=True)
    return np.sqrt((centred * centred).mean((1, 2), keepdims=True))


def _segmenter_input(picture: Any) -> Any:
    colours = pictures.resize_area(picture, segmenter.SIZE, segmenter.SIZE)
    standardised = (colours - colours.mean((1, 2), keepdims=True)) / (deviations(colours) + 4)
    return np.concatenate([colours / 128 - 1, standardised])


def _lit_field(small: Any) -> Any:
    brightness = small.max(0)
    is_lit = brightness > np.minimum(DARK_LEVEL, 0.4 * brightness.max())
    is_inner = pictures.largest_nearby(~is_lit, 3) == 0
    areas = pictures.region_sums(is_lit, np.where(is_inner, 1, 0.5))  # a contour runs through the outer cells' centres
    is_large = is_lit & (areas >= 0.1 * areas.max())
    return (_between_sides(is_large) & _between_sides(is_large.T).T) | ~is_inner.any()


def _between_sides(mask: Any) -> Any:
    """Whether a cell lies between the steep lines that touch the mask from the left and from the right."""
    rows, columns = map(count_to, mask.shape)
    drifts = SLOPES[:, None] * rows  # slopes x rows
    firsts = np.where(mask, columns, FAR).min(1)
    lasts = np.where(mask, columns, -FAR).max(1)
    lefts = ((firsts - drifts).min(1, keepdims=True) + drifts).max(0)
    rights = ((lasts - drifts).max(1, keepdims=True) + drifts).min(0)
    return (columns >= lefts[:, None] - 0.5) & (columns <= rights[:, None] + 0.5)


def _choose_frame(lesion: Any, field: Any, framing: Framing) -> Square:
    """All sides that the loop could reach are tried at once, and the first that would end it is taken."""
    fields = [pictures.extent(field.any(axis)) for axis in (1, 0)]  # here and below: down, then across
    has_lesion = lesion.any()
    spans = []
    for axis, (field_start, field_length) in zip((1, 0), fields, strict=True):
        start, length = pictures.extent(lesion.any(axis))
        spans.append((np.where(has_lesion, start, field_start + np.floor(field_length / 2)), length * has_lesion))
    longest = np.minimum(fields[0][1], fields[1][1])
    reach = np.maximum(spans[0][1], spans[1][1])
    fitted = np.rint(np.clip(framing.margin * reach, framing.smallest * longest, longest))
    widest = np.maximum(np.where(has_lesion, fitted, longest), 1)
    shortest = np.minimum(widest, np.maximum(np.maximum(reach, np.floor(longest / 2)), 1))
    sides = np.maximum(widest - 2 * count_to(np.ceil((widest - shortest) / 2) + 1), shortest)

    tops, lefts = (_starts(*span, sides, *lit) for span, lit in zip(spans, fields, strict=True))
    height, width = field.shape
    dark_cells = _covers(tops, sides, height) @ ~field @ _covers(lefts, sides, width).transpose(0, 2, 1)
    excess = np.maximum(dark_cells / (sides * sides)[:, None, None] - DARK_SHARE, 0)  # sides x tops x lefts
    chosen = ((excess.min((1, 2)) == 0) | (sides == shortest)).argmax()

    side, tops, lefts = sides[chosen], tops[chosen], lefts[chosen]
    down = (tops + side / 2 - spans[0][0] - spans[0][1] / 2)[:, None]
    across = lefts + side / 2 - spans[1][0] - spans[1][1] / 2
    merits = -10 * excess[chosen] - np.sqrt(down * down + across * across) / side
    row = merits.max(1).argmax()
    return Square(top=tops[row], left=lefts[merits[row].argmax()], side=side)


def _starts(start: Any, length: Any, sides: Any, field_start: Any, field_length: Any) -> Any:
    """Sides x places. A side with fewer places repeats its last."""
    ends = start + length - sides
    first = np.clip(np.minimum(start, ends), field_start, field_start + field_length - sides)
    last = np.clip(np.maximum(start, ends), field_start, field_start + field_length - sides)
    return np.minimum(first[:, None] + count_to((last - first).max() + 1), last[:, None])


def _covers(starts: Any, sides: Any, cells: Any) -> Any:
    """Sides x places x cells: whether that frame covers that cell."""
    offsets = count_to(cells) - starts[:, :, None]
    return (offsets >= 0) & (offsets < sides[:, None, None])
