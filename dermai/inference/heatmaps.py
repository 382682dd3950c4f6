"""Which parts of a picture a network's answer rests on."""

import cv2
import numpy as np

from dermai.data.images import Square
from dermai.inference.adapted import unit_rows
from dermai.inference.runtime import Session

GRID = 14
STEP = 0.02
PICTURE = 640


def heat_map(head: Session, features: dict[str, np.ndarray]) -> np.ndarray:
    """A grid over the model's input, from 0 to 1."""
    cells = _attention(head, features) if "attention" in head.outputs else _influence(head, features)
    heat = _resize((cells - cells.min()).astype(np.float32), GRID, GRID)
    return heat / (heat.max() + 1e-12)


def _attention(head: Session, features: dict[str, np.ndarray]) -> np.ndarray:
    attended = features["attended"][0]  # unpooled, which is finer than the cells that the head was trained on
    cells = attended.reshape(1, -1, attended.shape[-1])
    attention = head.run(["attention"], pooled=features["pooled"], cells=cells)["attention"]
    return attention[0].mean(0).reshape(attended.shape[:2])


def _influence(head: Session, features: dict[str, np.ndarray]) -> np.ndarray:
    """How far each cell moves the logits away from those of the skin, times how unlike the skin it is.

    The pooled features lean a little towards one cell's, and away from the skin's. Only the deepest map leans: shallow
    ones mark position as much as content.
    """
    maps = [features[f"map{index}"][0] for index in range(sum(name.startswith("map") for name in features))]
    deepest = max((index for index, values in enumerate(maps) if len(values) > 1), default=0)
    start = sum(values.shape[-1] for values in maps[:deepest])
    side, _, channels = maps[deepest].shape
    cells = maps[deepest].reshape(-1, channels)
    skin, unlikeness = _nearest_skin(cells, side)

    inputs = {name: np.repeat(features[name], 1 + side**2, axis=0) for name in head.inputs}  # row 0 stays as it is
    inputs["pooled"][1:, start : start + channels] += STEP * (cells - skin)
    logits = head.run(["logits"], **inputs)["logits"].mean(1)
    change = (logits[1:] - logits[0]).std(1)
    return (change * unlikeness).reshape(side, side)


def _nearest_skin(cells: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the mean of the edge's cells that are most like it, and how unlike those it is.

    Skin, shadow and a ruler mostly have their like at the frame's edge, and a lesion has not.
    """
    is_edge = np.ones((side, side), bool)
    is_edge[1:-1, 1:-1] = False
    edge = np.flatnonzero(is_edge)
    directions = unit_rows(cells - cells.mean(0))
    cosines = directions @ directions[edge].T  # cells x the edge's cells
    nearest = np.argsort(-cosines, axis=1)[:, : max(2, len(edge) // 4)]
    likeness = np.take_along_axis(cosines, nearest, axis=1).mean(1)
    return cells[edge[nearest]].mean(1), likeness.max() - likeness


def _resize(values: np.ndarray, width: int, height: int) -> np.ndarray:
    interpolation = cv2.INTER_AREA if len(values) > height else cv2.INTER_LINEAR
    return cv2.resize(values, (width, height), interpolation=interpolation)


def shown_size(pixels: np.ndarray) -> tuple[float, int, int]:
    """The factor that gives a photo's longer side `PICTURE` pixels, and its height and width then."""
    scale = PICTURE / max(pixels.shape[:2])
    height, width = (max(1, round(length * scale)) for length in pixels.shape[:2])
    return scale, height, width


def place_on_photo(heat: np.ndarray, frame: Square, pixels: np.ndarray) -> np.ma.MaskedArray:
    """The heat over the whole photo, scaled to `PICTURE` pixels, and masked outside the frame."""
    scale, height, width = shown_size(pixels)
    side = int(np.clip(round(frame.side * scale), 1, min(height, width)))
    top = min(round(frame.top * scale), height - side)
    left = min(round(frame.left * scale), width - side)
    smooth = cv2.GaussianBlur(heat.astype(np.float32), (0, 0), 0.7)
    placed = np.ma.masked_array(np.zeros((height, width), np.float32), mask=True)
    placed[top : top + side, left : left + side] = cv2.resize(smooth, (side, side), interpolation=cv2.INTER_CUBIC)
    return placed


def overlay(pixels: np.ndarray, heat: np.ndarray) -> bytes:
    """A PNG of the photo under what `place_on_photo` gave. What the model did not see is darkened."""
    height, width = heat.shape
    picture = cv2.cvtColor(_resize(pixels, width, height), cv2.COLOR_RGB2BGR).astype(np.float32)
    strength = np.clip(np.ma.filled(heat / (heat.max() + 1e-12), 0), 0, 1)[..., None]
    colours = cv2.applyColorMap((255 * strength).astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    result = picture * (1 - 0.6 * strength) + colours * 0.6 * strength
    result[np.ma.getmaskarray(heat)] *= 0.4
    return cv2.imencode(".png", result.astype(np.uint8))[1].tobytes()
