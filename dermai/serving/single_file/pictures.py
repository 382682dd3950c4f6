"""OpenCV's work on pictures, in operators that ONNX has. Its own `Resize` differs enough to change labels.

Pictures are traced arrays of height x width, with any channels in front.
"""

from typing import Any

import cv2
import numpy as np

from dermai.data.images import Square
from dermai.serving.single_file.tracing import count_to

FIXED_POINT = 2048  # OpenCV's scale for the weights of 8-bit pixels
CUBIC = -0.75
MERGING_ROUNDS = 6
JUMPS = 8  # enough to cross 2 ** 8 cells


def central_square(picture: Any) -> Square:
    height, width = picture.shape[-2:]
    side = np.minimum(height, width)
    return Square(top=np.floor((height - side) / 2), left=np.floor((width - side) / 2), side=side)


def model_input(picture: Any, size: Any, frame: Square) -> Any:
    """As `data.images.model_input`: by area where it shrinks the frame, and cubic where it enlarges it."""
    top, left, side = frame
    square = picture[..., top : top + side, left : left + side]
    weights = np.where(side >= size, _area_weights(side, size), _cubic_weights(side, size))
    return as_bytes(weights @ square @ weights.T)


def as_bytes(picture: Any) -> Any:
    return np.clip(np.rint(picture), 0, 255)


def resize_area(picture: Any, height: Any, width: Any) -> Any:
    old_height, old_width = picture.shape[-2:]
    return as_bytes(_area_weights(old_height, height) @ picture @ _area_weights(old_width, width).T)


def halve(picture: Any) -> Any:
    """The mean of each 2 x 2 block of a picture with channels, with a half rounded up."""
    return np.floor(picture[None].op("AveragePool", kernel_shape=[2, 2], strides=[2, 2])[0] + 0.5)


def _area_weights(old: Any, new: Any) -> Any:
    """New x old: how much of each new pixel an old one covers. Lengths are in units of 1 / new, and so are whole."""
    new_starts = count_to(new)[:, None] * old
    old_starts = count_to(old) * new
    overlaps = np.minimum(new_starts + old, old_starts + new) - np.maximum(new_starts, old_starts)
    return np.maximum(overlaps, 0) / old


def _cubic_weights(old: Any, new: Any) -> Any:
    places = _centres(old, new)
    weights = 0
    for offset in (-1, 0, 1, 2):
        tap = np.floor(places) + offset
        x = np.abs(places - tap)
        weight = np.where(x <= 1, ((CUBIC + 2) * x - CUBIC - 3) * x * x + 1, CUBIC * (((x - 5) * x + 8) * x - 4))
        weights = weights + weight[:, None] * (np.clip(tap, 0, old - 1)[:, None] == count_to(old))
    return weights


def _centres(old: Any, new: Any) -> Any:
    """Where each new pixel's centre lies among the old pixels."""
    return ((2 * count_to(new) + 1) * old - new) / (2 * new)


def _neighbours(old: Any, new: Any) -> tuple[Any, Any, Any]:
    """For each new pixel, the old ones before and after it, and the share of the latter."""
    places = _centres(old, new)
    before = np.floor(places)
    return np.clip(before, 0, old - 1), np.clip(before + 1, 0, old - 1), places - before


def resize_linear(values: Any, height: Any, width: Any) -> Any:
    left, right, across = _neighbours(values.shape[-1], width)
    upper, lower, down = _neighbours(values.shape[-2], height)
    rows = values[..., left] * (1 - across) + values[..., right] * across
    return rows[..., upper, :] * (1 - down[:, None]) + rows[..., lower, :] * down[:, None]


def resize_linear_bytes(picture: Any, height: Any, width: Any) -> Any:
    """As `resize_linear`, with the rounding steps that OpenCV takes on 8-bit pixels."""
    left, right, across = _neighbours(picture.shape[-1], width)
    upper, lower, down = _neighbours(picture.shape[-2], height)
    across = np.rint(across * FIXED_POINT)
    down = np.rint(down * FIXED_POINT)[:, None]

    def quarters(rows: Any, weight: Any) -> Any:
        mixed = rows[..., left] * (FIXED_POINT - across) + rows[..., right] * across
        return np.floor(np.floor(mixed / 16) * weight / 2**16)

    total = quarters(picture[..., upper, :], FIXED_POINT - down) + quarters(picture[..., lower, :], down)
    return np.floor((total + 2) / 4)


def blur(grey: Any, deviation: float) -> Any:
    """`cv2.GaussianBlur`, as two matrix products. The picture is square, and mirrored at its edges."""
    reach = (round(8 * deviation + 1) | 1) // 2
    kernel = cv2.getGaussianKernel(2 * reach + 1, deviation).ravel()
    cells = count_to(grey.shape[0])
    last = grey.shape[0] - 1
    taps = last - np.abs(last - np.abs(cells[:, None] + np.arange(-reach, reach + 1)))  # cells x kernel
    weights = kernel @ (taps[:, :, None] == cells)
    return weights @ grey @ weights.T


def largest_nearby(values: Any, side: int) -> Any:
    """Each cell's maximum over the square around it."""
    padding = [side // 2] * 4
    return values.astype(float)[None, None].op("MaxPool", kernel_shape=[side, side], pads=padding)[0, 0]


def region_sums(mask: Any, values: Any) -> Any:
    """For each cell of a mask, the sum of `values` over its connected region; 0 outside the mask.

    Every cell points to a cell of its region with a higher number. In each round, neighbouring trees are joined, and
    the pointers jump to their roots (Shiloach and Vishkin 1982).
    """
    shape = mask.op("Shape")
    height, width = mask.shape
    roots = count_to(height * width)
    trace = mask.trace
    for _ in range(MERGING_ROUNDS):
        neighbours = largest_nearby(roots.op("Reshape", shape) * mask, 3) * mask
        roots = roots.op("ScatterElements", trace.integers(roots), neighbours.reshape(-1), reduction="max")
        for _ in range(JUMPS):
            roots = roots[roots]
    sums = (0 * roots).op("ScatterElements", trace.integers(roots), (values * mask).reshape(-1), reduction="add")
    return sums[roots].op("Reshape", shape)


def extent(is_set: Any) -> tuple[Any, Any]:
    """The first place of a row of truth values that is set, and the length up to the last one."""
    first = is_set.argmax()
    return first, (count_to(is_set.shape[0]) * is_set).max() + 1 - first


def quantile(values: Any, mask: Any, share: float) -> Any:
    """`numpy.quantile` of the values under a mask. None of them is negative."""
    flat: Any = np.where(mask, values, -1).reshape(-1)
    descending = flat.op("TopK", flat.op("Shape"), outputs=2)
    place = np.maximum((1 - share) * (mask.sum() - 1), 0)
    above = descending[np.floor(place)]
    return above + (descending[np.ceil(place)] - above) * (place - np.floor(place))
