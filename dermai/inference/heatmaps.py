"""Where a network looked: attention for aeTL, class activation for TL."""

import cv2
import numpy as np

from dermai.inference.runtime import Session

GRID = 14
STEP = 0.02
PICTURE = 640


def heat_map(head: Session, features: dict[str, np.ndarray], predicted: int) -> np.ndarray:
    """A grid over the model's input, from 0 to 1."""
    pooled = features["pooled"]
    if "attention" in head.outputs:
        attended = features["attended"][0]  # unpooled, which is finer than the cells that the head was trained on
        attention = head.run(["attention"], pooled=pooled, cells=attended.reshape(1, -1, attended.shape[-1]))
        heat = _resize(attention["attention"][0].mean(0).reshape(attended.shape[:2]), GRID, GRID)
        heat -= heat.min()
    else:
        # Class activation is the slope of the class's logit as the pooled features lean towards one cell's.
        # Only the deepest map leans: shallow ones mark position as much as content.
        maps = [features[f"map{index}"][0] for index in range(sum(name.startswith("map") for name in features))]
        deepest = max((index for index, values in enumerate(maps) if len(values) > 1), default=0)
        start = sum(values.shape[-1] for values in maps[:deepest])
        side, _, channels = maps[deepest].shape
        cells = maps[deepest].reshape(-1, channels)
        leaning = np.repeat(pooled, 1 + side**2, axis=0)  # row 0 stays as it is
        leaning[1:, start : start + channels] += STEP * (cells - cells.mean(0))
        logits = head.run(["logits"], pooled=leaning)["logits"].mean(1)
        evidence = logits[:, predicted] - logits.mean(1)
        heat = _resize(np.maximum(evidence[1:] - evidence[0], 0).reshape(side, side), GRID, GRID)
    return heat / (heat.max() + 1e-12)


def _resize(values: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.resize(
        values, (width, height), interpolation=cv2.INTER_AREA if len(values) > height else cv2.INTER_LINEAR
    )


def overlay(pixels: np.ndarray, heat: np.ndarray) -> bytes:
    """The margins that the model did not see are darkened."""
    height, width = (max(1, round(length * PICTURE / max(pixels.shape[:2]))) for length in pixels.shape[:2])
    picture = cv2.cvtColor(_resize(pixels, width, height), cv2.COLOR_RGB2BGR).astype(np.float32)
    side = min(height, width)
    seen = np.s_[(height - side) // 2 :, (width - side) // 2 :]
    smooth = cv2.resize(
        cv2.GaussianBlur(heat.astype(np.float32), (0, 0), 0.7), (side, side), interpolation=cv2.INTER_CUBIC
    )
    strength = np.clip(smooth / (smooth.max() + 1e-12), 0, 1).reshape(side, side, 1)
    colours = cv2.applyColorMap((255 * strength).astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    result = picture * 0.4
    result[seen][:side, :side] = picture[seen][:side, :side] * (1 - 0.6 * strength) + colours * 0.6 * strength
    return cv2.imencode(".png", result.astype(np.uint8))[1].tobytes()
