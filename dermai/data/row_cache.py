"""Keeps a record for each key, so that after a change of data only the new images and pairs are worked on."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from zipfile import BadZipFile

import numpy as np

from dermai.console import progress
from dermai.files import replacing
from dermai.parallel import map_images, single_threaded_libraries
from dermai.workspace.paths import scratch


def cached_rows(
    title: str, stamp: str, keys: Sequence[str], kind: np.dtype, compute: Callable[[int], tuple]
) -> np.ndarray:
    """A record of this `kind` for each key. `compute` gives the one at a position, and `stamp` stands for its code."""
    path = scratch("rows") / f"{title.lower()}.npz"
    wanted = np.array(keys, "S")
    rows = np.zeros(len(keys), kind)
    is_known = np.zeros(len(keys), bool)
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as kept:  # damaged is as absent
        if kept["stamp"] == stamp:
            places = {key: place for place, key in enumerate(kept["keys"])}
            found = np.array([places.get(key, -1) for key in wanted], int)
            rows = kept["rows"].take(found)  # what an unknown key gets here is overwritten below
            is_known = found >= 0
    missing = np.flatnonzero(~is_known).tolist()
    with single_threaded_libraries():
        computed = progress(title, map_images(compute, missing), total=len(missing))
        for position, row in zip(missing, computed, strict=True):
            rows[position] = row
    if missing:
        with replacing(path) as temporary:
            np.savez(temporary, stamp=stamp, keys=wanted, rows=rows)
    return rows
