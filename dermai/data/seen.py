"""Fingerprints of a model's training images, to recognise them later even if renamed, resized or recompressed."""

import hashlib
import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from dermai.data.images import model_input

THUMBNAIL = 8
SAME_PICTURE = 1.5  # root-mean-square difference of two thumbnails, in levels out of 255
# Other ids, such as 1 or IMG_0001, recur by chance in unrelated data sets.
_PUBLIC_ID = re.compile(r"(ISIC|HAM|IL|BCN)_\d{7}")


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    return model_input(pixels, THUMBNAIL)


def _hashed(names: Iterable[str]) -> np.ndarray:
    return np.array([hashlib.sha256(name.encode()).hexdigest()[:16] for name in names], "U16")


def fingerprints(table: pd.DataFrame, thumbnails: np.ndarray) -> dict[str, np.ndarray]:
    public = sorted({name for name in (*table["image_id"], *table["lesion_id"]) if _PUBLIC_ID.fullmatch(name)})
    return {"ids": _hashed(public).astype("S16"), "thumbnails": thumbnails}


def was_seen(seen: Mapping[str, np.ndarray], table: pd.DataFrame, thumbnails: np.ndarray) -> np.ndarray:
    """Which rows show a training image, or another photo of its lesion."""
    found = np.any(
        [np.isin(_hashed(table[column]).astype("S16"), seen["ids"]) for column in ("image_id", "lesion_id")], 0
    )
    known, given = (values.reshape(len(values), -1).astype(float) for values in (seen["thumbnails"], thumbnails))
    lengths = (known**2).sum(1)
    for start in range(0, len(given), 256):
        block = given[start : start + 256]
        distances = (block**2).sum(1) + (lengths - 2 * block @ known.T).min(1)
        found[start : start + 256] |= distances <= SAME_PICTURE**2 * known.shape[1]
    return table["lesion_id"].isin(table["lesion_id"][found]).to_numpy()
