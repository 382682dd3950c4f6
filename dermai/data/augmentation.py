"""Random views of a picture: the same lesion as another hand, lamp, camera and file would show it."""

import hashlib
from dataclasses import dataclass

import cv2
import numpy as np

from dermai.data.images import Square, central_square, model_input

Range = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Strength:
    """How far a view strays. Factors are 1, and all else is 0, for no change."""

    crop: Range
    """The view's side, as a share of the frame's."""
    shift: float = 0.1
    any_angle: bool = True
    """Otherwise it turns by right angles only."""
    brightness: Range
    channel_gain: float
    contrast: float = 0
    """Saturation changes by as much."""
    gamma: float = 0
    """The largest logarithm of the exponent."""
    sharpness: Range
    """Below 0 it blurs."""
    recoded_share: float = 0
    """The share of views that get sensor noise, and the share that are compressed again."""
    coarse_share: float = 0
    """The share of views that come from a file with few pixels."""
    ring_share: float = 0
    """The share of views whose corners lie outside the lit field."""


COPY = Strength(crop=(0.8, 1), any_angle=False, brightness=(0.9, 1.1), channel_gain=0.04, sharpness=(-0.3, 0))
"""The paper's augmentation, for the copies that balance the classes."""
VIEW = Strength(
    crop=(0.7, 1.1), brightness=(0.85, 1.1), channel_gain=0.08, contrast=0.15, sharpness=(-0.6, 1), recoded_share=0.5
)
WIDE_VIEW = Strength(
    crop=(0.65, 1.5),
    brightness=(0.7, 1.2),
    channel_gain=0.2,
    contrast=0.35,
    gamma=0.35,
    sharpness=(-0.8, 1.5),
    recoded_share=0.5,
    coarse_share=0.4,
    ring_share=0.15,
)
"""As far apart as the cameras of different clinics are."""
COARSE_SIDES = (72, 200)
JPEG_QUALITIES = (45, 96)


def random_for(name: str, *seed: int) -> np.random.Generator:
    """Seeded by name, so that what happens to one image does not depend on which other images there are."""
    return np.random.default_rng([*seed, *hashlib.sha256(name.encode()).digest()[:8]])


def random_view(
    pixels: np.ndarray, size: int, random: np.random.Generator, strength: Strength = VIEW, frame: Square | None = None
) -> np.ndarray:
    """A model input, size x size x 3, drawn around `frame` or the central square."""
    view = _reframe(pixels, frame or central_square(pixels), size, random, strength)
    view = _recolour(view, random, strength)
    if random.random() < strength.ring_share:
        view = _darken_corners(view, random)
    if random.random() < strength.coarse_share:
        view = model_input(view, min(len(view), int(random.integers(*COARSE_SIDES))))
    view = _recode(view, random, strength)
    return model_input(view, size)


def _reframe(
    pixels: np.ndarray, frame: Square, size: int, random: np.random.Generator, strength: Strength
) -> np.ndarray:
    """Turned, mirrored, zoomed and shifted."""
    side = min(frame.side, 3 * size // 2)  # warping does not average pixels, so it must not shrink them much
    scale = side / frame.side
    if scale < 1:
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    centre = (np.array([frame.left, frame.top]) + frame.side / 2) * scale - 0.5
    centre += side * random.uniform(-strength.shift, strength.shift, 2)
    angle = random.uniform(0, 360) if strength.any_angle else 90.0 * random.integers(4)
    matrix = cv2.getRotationMatrix2D(tuple(centre), angle, 1 / random.uniform(*strength.crop))
    matrix[:, 2] += (side - 1) / 2 - centre
    view = cv2.warpAffine(pixels, matrix, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT_101)
    return cv2.flip(view, 1) if random.random() < 0.5 else view


def _recolour(view: np.ndarray, random: np.random.Generator, strength: Strength) -> np.ndarray:
    saturation, contrast = 1 + random.uniform(-strength.contrast, strength.contrast, 2)
    gains = random.uniform(*strength.brightness) * (
        1 + random.uniform(-strength.channel_gain, strength.channel_gain, 3)
    )
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
    offset = (1 - contrast) * np.array(cv2.mean(view)[:3])
    view = cv2.transform(view, gains[:, None] * np.column_stack([mixing, offset]))
    exponent = np.exp(random.uniform(-strength.gamma, strength.gamma))
    return cv2.LUT(view, np.round(255 * np.linspace(0, 1, 256) ** exponent).astype(np.uint8))


def _darken_corners(view: np.ndarray, random: np.random.Generator) -> np.ndarray:
    places = np.linspace(-0.5, 0.5, len(view), dtype=np.float32)
    distance = np.hypot(places[:, None], places[None])
    light = np.clip((random.uniform(0.52, 0.7) - distance) / random.uniform(0.01, 0.15), 0, 1)
    return (view * light[..., None]).astype(np.uint8)


def _recode(view: np.ndarray, random: np.random.Generator, strength: Strength) -> np.ndarray:
    """Softer or sharper, with or without sensor noise, and compressed again or not."""
    sharpness = random.uniform(*strength.sharpness)
    view = cv2.addWeighted(view, 1 + sharpness, cv2.GaussianBlur(view, (0, 0), 1), -sharpness, 0)
    if random.random() < strength.recoded_share:
        noise = random.standard_normal(view.shape, np.float32)
        view = cv2.addWeighted(view, 1, noise, random.uniform(0, 3), 0, dtype=cv2.CV_8U)
    if random.random() < strength.recoded_share:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(*JPEG_QUALITIES))]
        content = cv2.imencode(".jpg", cv2.cvtColor(view, cv2.COLOR_RGB2BGR), quality)[1]
        view = np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR_RGB))
    return view
