"""Chooses the square of a photo that a model sees: on the lesion, and inside the lit field of the dermoscope."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dermai.data.images import Square, model_input
from dermai.inference import segmenter
from dermai.inference.runtime import Session
from dermai.inference.saved import Framing, Preprocessing

GRID = 128
"""Masks are worked on at this many cells along the photo's longer side."""
DARK_LEVEL = 45
DARK_SHARE = 0.01
ON_LESION = Framing(segmenter=segmenter.FILE, margin=1.25, smallest=0.35)
USUAL_LIGHT = (0.8, 0.64, 0.64)
"""About what `_light` gives for a typical dermoscopic image."""


@dataclass(frozen=True)
class Outline:
    """Where things are in a photo. Both masks are on its grid."""

    lesion: np.ndarray
    field: np.ndarray
    logits: np.ndarray
    """The segmenter's, on the grid."""
    frame: Square

    def mask(self, height: int, width: int) -> np.ndarray:
        """The lesion as 255 and all else as 0, at this size, with a smooth edge."""
        is_near = cv2.dilate(self.lesion, np.ones((3, 3), np.uint8)) > 0
        logits = np.where(is_near, self.logits, -np.abs(self.logits))
        return 255 * (cv2.resize(logits, (width, height)) > 0).astype(np.uint8)


class Framer:
    """Safe to share between threads."""

    def __init__(self, framing: Framing = ON_LESION, path: Path = segmenter.PACKAGED) -> None:
        self._framing = framing
        self._session = Session(path)

    def frame(self, pixels: np.ndarray) -> Square:
        return self.outline(pixels).frame

    def outline(self, pixels: np.ndarray) -> Outline:
        height, width = pixels.shape[:2]
        scale = GRID / max(height, width)
        grid = max(1, round(width * scale)), max(1, round(height * scale))
        detail = _shrink(pixels, 2 * grid[0], 2 * grid[1])
        field = lit_field(cv2.resize(detail, grid, interpolation=cv2.INTER_AREA))
        left, top, field_width, field_height = cv2.boundingRect(field)
        inside = detail[2 * top : 2 * (top + field_height), 2 * left : 2 * (left + field_width)]
        found = self._session.run(["logits"], input=segmenter.segmenter_input(inside)[None])["logits"][0]
        logits = np.full(field.shape, -10, np.float32)
        logits[top : top + field_height, left : left + field_width] = cv2.resize(found, (field_width, field_height))
        logits[field == 0] = -10
        lesion = _main_regions(logits)
        return Outline(
            lesion, field, logits, _in_pixels(choose_frame(lesion, field, self._framing), field.shape, pixels)
        )


def trunk_input(pixels: np.ndarray, preprocessing: Preprocessing, frame: Square | None) -> np.ndarray:
    """The one way from a photo to what a trunk takes, in training and in prediction: size x size x 3, 8-bit RGB."""
    square = model_input(pixels, preprocessing.input_size, frame)
    if preprocessing.light is None:
        return square
    return cv2.transform(square, np.diag(np.array(preprocessing.light) / _light(square)))


def _light(square: np.ndarray) -> np.ndarray:
    """The colour of the light, from 0 to 1: Shades of Gray, with the power 6 (Finlayson and Trezzi 2004)."""
    colours = square[::4, ::4].astype(np.float32) / 255
    cubes = colours * colours * colours
    return np.maximum(np.array(cv2.mean(cubes * cubes)[:3]) ** (1 / 6), 0.05)


def _shrink(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Averaging every pixel of a large photo would cost more than the segmenter does."""
    if pixels.shape[1] > 2 * width:
        pixels = cv2.resize(pixels, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
        return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)


def lit_field(small: np.ndarray) -> np.ndarray:
    """1 inside the convex hull of the largest lit region. The hull takes in a black lesion, even one at the rim."""
    brightness = small.max(2)
    is_lit = (brightness > min(DARK_LEVEL, 0.4 * brightness.max())).astype(np.uint8)
    contours, _ = cv2.findContours(is_lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas = np.array([cv2.contourArea(contour) for contour in contours])
    if is_lit.all() or not areas.any():
        return np.ones_like(is_lit)
    large = [contour for contour, area in zip(contours, areas, strict=True) if area >= 0.1 * areas.max()]
    return cv2.fillConvexPoly(np.zeros_like(is_lit), cv2.convexHull(np.concatenate(large)), 1)


def _main_regions(logits: np.ndarray) -> np.ndarray:
    """The lesion without stray specks: the regions that hold at least a third as much evidence as the strongest."""
    count, regions = cv2.connectedComponents((logits > 0).astype(np.uint8))
    evidence = np.bincount(regions.ravel(), np.maximum(logits, 0).ravel(), count)
    return ((evidence > evidence.max() / 3)[regions] & (logits > 0)).astype(np.uint8)


def choose_frame(lesion: np.ndarray, field: np.ndarray, framing: Framing) -> Square:
    """The square on the lesion, on the grid. It shrinks to leave out the dark, but not so far as to cut the lesion."""
    field_left, field_top, field_width, field_height = cv2.boundingRect(field)
    longest = min(field_width, field_height)
    if lesion.any():
        left, top, width, height = cv2.boundingRect(lesion)
        side = round(np.clip(framing.margin * max(width, height), framing.smallest * longest, longest))
    else:
        left, top, width, height = field_left + field_width // 2, field_top + field_height // 2, 0, 0
        side = longest
    side = max(side, 1)
    shortest = min(side, max(width, height, longest // 2, 1))
    dark = cv2.integral(1 - field)
    while True:
        tops = _starts(top, height, side, field_top, field_top + field_height)[:, None]
        lefts = _starts(left, width, side, field_left, field_left + field_width)[None]
        dark_cells = (
            dark[tops + side, lefts + side] - dark[tops, lefts + side] - dark[tops + side, lefts] + dark[tops, lefts]
        )
        excess = np.maximum(dark_cells / side**2 - DARK_SHARE, 0)
        if excess.min() == 0 or side == shortest:
            break
        side = max(shortest, side - 2)
    off_centre = np.hypot(tops + side / 2 - top - height / 2, lefts + side / 2 - left - width / 2) / side
    row, column = np.unravel_index(np.argmin(10 * excess + off_centre), excess.shape)
    return Square(top=int(tops[row, 0]), left=int(lefts[0, column]), side=side)


def _starts(start: int, length: int, side: int, lowest: int, end: int) -> np.ndarray:
    """Where a frame may start along one axis, so that it holds as much of the lesion as it can."""
    first, last = np.clip(sorted([start, start + length - side]), lowest, end - side)
    return np.arange(first, last + 1)


def _in_pixels(frame: Square, grid_shape: tuple[int, ...], pixels: np.ndarray) -> Square:
    height, width = pixels.shape[:2]
    side = max(1, round(frame.side * min(height / grid_shape[0], width / grid_shape[1])))
    top = min(round(frame.top * height / grid_shape[0]), height - side)
    left = min(round(frame.left * width / grid_shape[1]), width - side)
    return Square(top=top, left=left, side=side)
