"""Lesion-like pictures that need no download: skewed classes that overlap, several photos a lesion."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from dermai.data.images import model_input

HEIGHT, WIDTH, CANVAS = 120, 160, 208


@dataclass(frozen=True)
class Appearance:
    share: float
    colour: tuple[int, int, int]
    radius: float
    ragged: float
    mottled: float
    grain: float


APPEARANCES = {
    "nv": Appearance(0.46, (140, 95, 70), 30, 0.05, 8, 5),
    "mel": Appearance(0.14, (95, 65, 62), 39, 0.17, 22, 8),
    "bkl": Appearance(0.13, (160, 122, 85), 37, 0.09, 10, 14),
    "bcc": Appearance(0.09, (195, 135, 145), 28, 0.12, 18, 5),
    "akiec": Appearance(0.07, (195, 120, 105), 38, 0.17, 10, 15),
    "vasc": Appearance(0.055, (150, 50, 85), 23, 0.06, 10, 4),
    "df": Appearance(0.055, (175, 145, 125), 22, 0.04, 16, 8),
}


def generate(lesions: int, seed: int = 0) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    """Yield each photo's row of labels and its pixels."""
    random = np.random.default_rng(seed)
    labels = [
        name for name, appearance in APPEARANCES.items() for _ in range(max(1, round(appearance.share * lesions)))
    ]
    for number, label in enumerate(random.permutation(labels)):
        skin = _draw(APPEARANCES[label], random)
        sex, age = random.choice(["female", "male"]), 5 * random.integers(4, 18)
        for photo in range(random.choice([1, 2, 3], p=[0.6, 0.3, 0.1])):
            row = {"image_id": f"GEN_{number:06d}_{photo}", "lesion_id": f"LESION_{number:06d}"}
            yield row | {"label": str(label), "sex": str(sex), "age": str(age)}, _photograph(skin, random)


def sample_inputs(size: int, count: int) -> np.ndarray:
    """Fixed model inputs that belong to no data set."""
    random = np.random.default_rng(2**20)
    appearances = list(APPEARANCES.values())
    photos = (_photograph(_draw(appearances[index % len(appearances)], random), random) for index in range(count))
    return np.stack([model_input(photo, size) for photo in photos])


def _noise(random: np.random.Generator, cells: int) -> np.ndarray:
    field = random.standard_normal((cells, cells), dtype=np.float32)
    return cv2.resize(field, (CANVAS, CANVAS), interpolation=cv2.INTER_CUBIC)[..., None]


def _draw(appearance: Appearance, random: np.random.Generator) -> np.ndarray:
    radius, ragged, mottled, grain = np.array(
        [appearance.radius, appearance.ragged, appearance.mottled, appearance.grain]
    ) * random.lognormal(0, [0.17, 0.35, 0.35, 0.3])
    distance = np.hypot(*(np.indices((CANVAS, CANVAS), np.float32) - CANVAS / 2))[..., None] / radius
    inside = np.clip((1 - distance + ragged * _noise(random, 16)) * 6 + 0.5, 0, 1)
    skin = np.array([222, 178, 160]) + random.normal(0, 9) + random.normal(0, 4, 3) + 4 * _noise(random, 40)
    colour = np.array(appearance.colour) + random.normal(0, 15) + random.normal(0, 8, 3)
    lesion = colour + mottled * _noise(random, 18) + grain * _noise(random, 64)
    return (inside * lesion + (1 - inside) * skin).astype(np.float32)


def _photograph(skin: np.ndarray, random: np.random.Generator) -> np.ndarray:
    view = cv2.getRotationMatrix2D((CANVAS / 2, CANVAS / 2), random.uniform(0, 360), random.uniform(0.9, 1.2))
    view[:, 2] += np.array([WIDTH - CANVAS, HEIGHT - CANVAS]) / 2 + random.normal(0, 4, 2)
    photo = cv2.warpAffine(skin, view, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)
    return np.clip(photo * random.normal(1, 0.025, 3) + random.normal(0, 2, photo.shape), 0, 255).astype(np.uint8)
