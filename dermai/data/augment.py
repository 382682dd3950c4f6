"""The paper's class balancing: altered copies of the images of smaller classes."""

import hashlib
from collections.abc import Iterator

import cv2
import numpy as np
import pandas as pd

from dermai.console import progress
from dermai.data.images import encode_jpeg, map_images
from dermai.data.pack import Pack

COLUMNS = ("image_id", "parent_id", "label")


def _random(seed: int, name: str) -> np.random.Generator:
    """Seeded by name, so that one image's copies do not depend on which other images there are."""
    return np.random.default_rng([seed, *hashlib.sha256(name.encode()).digest()[:8]])


def plan_copies(parents: pd.DataFrame, per_class: int | None, seed: int) -> pd.DataFrame:
    """Fill each class up to the largest, or to `per_class` if that is less. Parents take turns."""
    largest = parents["label"].value_counts().max()
    target = largest if per_class is None else min(per_class, largest)
    rows = []
    for label, image_ids in parents.groupby("label")["image_id"]:
        order = sorted(image_ids, key=lambda image_id: _random(seed, image_id).random())
        for number in range(target - len(order)):
            turn, position = divmod(number, len(order))
            rows.append((f"{order[position]}~copy{turn}", order[position], label))
    return pd.DataFrame(rows, columns=list(COLUMNS))


def draw_copies(plan: pd.DataFrame, raw: Pack, size: int, seed: int) -> Iterator[tuple[dict[str, str], bytes]]:
    def draw(row: dict[str, str]) -> tuple[dict[str, str], bytes]:
        return row, encode_jpeg(alter(raw.pixels(row["parent_id"]), size, _random(seed, row["image_id"])))

    return iter(progress("Augmenting", map_images(draw, plan.to_dict("records")), total=len(plan), unit="image"))


def alter(pixels: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """A square of at most `size` pixels: cropped, zoomed, shifted, flipped, recoloured, maybe blurred."""
    height, width = pixels.shape[:2]
    whole = min(height, width)
    side = max(1, round(whole * random.uniform(0.8, 1)))
    top, left = (
        int(np.clip((length - side) / 2 + whole * random.uniform(-0.1, 0.1), 0, length - side))
        for length in (height, width)
    )
    size = min(size, whole)
    copy = pixels[top : top + side, left : left + side]
    copy = cv2.resize(copy, (size, size), interpolation=cv2.INTER_AREA if side > size else cv2.INTER_CUBIC)
    horizontal, vertical, diagonal, blurred = random.random(4) < [0.5, 0.5, 0.5, 0.2]
    if horizontal:
        copy = cv2.flip(copy, 1)
    if vertical:
        copy = cv2.flip(copy, 0)
    if diagonal:
        copy = cv2.transpose(copy)
    if blurred:
        copy = cv2.GaussianBlur(copy, (0, 0), random.uniform(0.001, 0.003) * size)
    return cv2.transform(copy, np.diag(random.uniform(0.9, 1.1) * random.uniform(0.96, 1.04, 3)))
