"""Drawn pictures with about the range of colours, edges and textures that photos have.

A trunk's channels are measured on them before it is quantised. Since they belong to no data set, the quantised trunk is
the same in every workspace, and its cached features outlast a change of the data.
"""

import cv2
import numpy as np

from dermai.data.augmentation import WIDE_VIEW, random_view
from dermai.data.generated import sample_inputs

CANVAS = 336
SKIN = np.array([200, 150, 130])
LAYERS = (0, 3, 20, 80)
"""Successive pictures get this many layers of shapes."""
SHAPES_A_LAYER = 10


def cluttered_inputs(size: int, count: int) -> np.ndarray:
    """Count x size x size x 3: generated lesions under spots and hairs, through random cameras."""
    random = np.random.default_rng(0)
    pictures = []
    for number, picture in enumerate(sample_inputs(CANVAS, count)):
        for _ in range(LAYERS[number % len(LAYERS)]):
            opacity = random.uniform(0.1, 0.9)
            picture = cv2.addWeighted(picture, 1 - opacity, _with_shapes(picture, random), opacity, 0)
        pictures.append(random_view(picture, size, random, WIDE_VIEW))
    return np.stack(pictures)


def _with_shapes(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Many small spots and a few large ones, as in the dead leaves model of natural images (Lee et al. 2001)."""
    drawn = picture.copy()
    for _ in range(SHAPES_A_LAYER):
        colour = np.clip(SKIN * random.uniform(0.1, 1.25) + random.normal(0, 25, 3), 0, 255).tolist()
        centre = random.integers(CANVAS, size=2).tolist()
        angle = random.uniform(0, 180)
        if random.random() < 0.05:
            hair = random.integers(40, CANVAS, 2).tolist()
            cv2.ellipse(drawn, centre, hair, angle, 0, 120, colour, int(random.integers(1, 4)), cv2.LINE_AA)
        else:
            radius = 2.5 / np.sqrt(random.uniform(0.001, 1))
            spot = int(radius), int(radius * random.uniform(0.3, 1))
            cv2.ellipse(drawn, centre, spot, angle, 0, 360, colour, cv2.FILLED, cv2.LINE_AA)
    return drawn
