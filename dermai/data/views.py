"""Random views of a picture: the same lesion as another hand, lamp, camera and file would show it."""

import cv2
import numpy as np

from dermai.data.images import model_input

SMALLEST_CROP = 0.7
MAX_SHIFT = 0.1
QUALITIES = (45, 96)


def random_view(pixels: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """A model input that is turned, mirrored, zoomed and shifted, then recoloured and recoded."""
    height, width = pixels.shape[:2]
    side = min(height, width, 3 * size // 2)  # warping does not average pixels, so it must not shrink them much
    if side < min(height, width):
        shape = (round(length * side / min(height, width)) for length in (width, height))
        pixels = cv2.resize(pixels, tuple(shape), interpolation=cv2.INTER_AREA)
    centre = (np.array(pixels.shape[1::-1]) - 1) / 2 + side * random.uniform(-MAX_SHIFT, MAX_SHIFT, 2)
    matrix = cv2.getRotationMatrix2D(tuple(centre), random.uniform(0, 360), 1 / random.uniform(SMALLEST_CROP, 1.1))
    matrix[:, 2] += (side - 1) / 2 - centre
    view = cv2.warpAffine(pixels, matrix, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT_101)
    if random.random() < 0.5:
        view = cv2.flip(view, 1)
    return model_input(_recode(_recolour(view, random), random), size)


def _recolour(view: np.ndarray, random: np.random.Generator) -> np.ndarray:
    saturation, contrast = random.uniform(0.85, 1.15, 2)
    gains = random.uniform(0.85, 1.1) * random.uniform(0.92, 1.08, 3)
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
    offset = (1 - contrast) * np.array(cv2.mean(view)[:3])
    return cv2.transform(view, gains[:, None] * np.column_stack([mixing, offset]))


def _recode(view: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Softer or sharper, with or without sensor noise, and compressed again or not."""
    sharpness = random.uniform(-0.6, 1)
    view = cv2.addWeighted(view, 1 + sharpness, cv2.GaussianBlur(view, (0, 0), 1), -sharpness, 0)
    if random.random() < 0.5:
        noise = random.standard_normal(view.shape, np.float32)
        view = cv2.addWeighted(view, 1, noise, random.uniform(0, 3), 0, dtype=cv2.CV_8U)
    if random.random() < 0.5:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(*QUALITIES))]
        content = cv2.imencode(".jpg", cv2.cvtColor(view, cv2.COLOR_RGB2BGR), quality)[1]
        view = np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR_RGB))
    return view
