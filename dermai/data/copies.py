"""The paper's class balancing: altered copies of the images of smaller classes."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from dermai.console import progress
from dermai.data.augmentation import COPY, random_for, random_view
from dermai.data.images import Square, central_square, encode_jpeg
from dermai.data.pack import Pack
from dermai.parallel import map_images

COLUMNS = ("image_id", "parent_id", "label")


def plan_copies(parents: pd.DataFrame, per_class: int | None, seed: int) -> pd.DataFrame:
    """Fill each class up to the largest, or to `per_class` if that is less. Parents take turns."""
    largest = parents["label"].value_counts().max()
    target = largest if per_class is None else min(per_class, largest)
    rows = []
    for label, image_ids in parents.groupby("label")["image_id"]:
        order = sorted(image_ids, key=lambda image_id: random_for(image_id, seed).random())
        for number in range(target - len(order)):
            turn, position = divmod(number, len(order))
            rows.append((f"{order[position]}~copy{turn}", order[position], label))
    return pd.DataFrame(rows, columns=list(COLUMNS))


def draw_copies(
    plan: pd.DataFrame, raw: Pack, size: int, seed: int, find_frame: Callable[[np.ndarray], Square] = central_square
) -> Iterator[tuple[dict[str, str], bytes]]:
    def draw(row: dict[str, str]) -> tuple[dict[str, str], bytes]:
        pixels = raw.pixels(row["parent_id"])
        copy = random_view(
            pixels, min(size, *pixels.shape[:2]), random_for(row["image_id"], seed), COPY, find_frame(pixels)
        )
        return row, encode_jpeg(copy)

    return iter(progress("Augmenting", map_images(draw, plan.to_dict("records")), total=len(plan), unit="image"))
