"""A frozen trunk's features, computed once for each image and kept in chunks.

A chunk's name starts with the hash of the trunk, and each of its rows has a key: the hash of the image's bytes and of
all that turns them into a model input. So a row cannot be stale, a killed run goes on from its last chunk, and every
head, fold, study and later revision of the data shares it.
"""

import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dermai.console import progress
from dermai.files import replacing, value_digest
from dermai.workspace.paths import scratch

CHUNK = 256
KEEP_BYTES = 8 * 2**30
KEEP_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Features:
    chunks: Sequence[Path]
    places: np.ndarray
    """Rows x 2: the number of each row's chunk, and its position in there."""

    def read(
        self, name: str, rows: np.ndarray | None = None, reduce: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """One output of the trunk for these rows. `reduce` is applied chunk by chunk, so the whole is never held."""
        places = self.places if rows is None else self.places[rows]
        result = np.empty(0)
        for number in np.unique(places[:, 0]):
            wanted = places[:, 0] == number
            with np.load(self.chunks[number]) as chunk:
                block = reduce(chunk[name][places[wanted, 1]].astype(np.float32))
            if not len(result):
                result = np.empty((len(places), *block.shape[1:]), np.float32)
            result[wanted] = block
        return result


def cached_features(
    trunk_digest: str, keys: Sequence[str], compute: Callable[[np.ndarray], dict[str, np.ndarray]], title: str
) -> Features:
    """`compute` gives the trunk's outputs for some positions among `keys`. It is asked only for unknown keys."""
    folder = scratch("features")
    prefix = trunk_digest[:24]
    chunks = sorted(folder.glob(f"{prefix}-*.npz"))
    places = {key: (number, row) for number, path in enumerate(chunks) for row, key in enumerate(_keys_of(path))}
    missing = list({key: position for position, key in enumerate(keys) if key not in places}.values())
    with progress(title, total=len(missing), unit="image") as bar:
        for start in range(0, len(missing), CHUNK):
            positions = np.array(missing[start : start + CHUNK])
            new_keys = [keys[position] for position in positions]
            values = compute(positions)
            path = folder / f"{prefix}-{value_digest(new_keys)[:24]}.npz"
            with replacing(path) as temporary:
                np.savez(temporary, keys=new_keys, pooled=values["pooled"], cells=_half(values["cells"]))
            places |= {key: (len(chunks), row) for row, key in enumerate(new_keys)}
            chunks.append(path)
            bar.update(len(positions))
    features = Features(chunks, np.array([places[key] for key in keys]))
    for number in np.unique(features.places[:, 0]):
        chunks[number].touch()
    _prune(folder)
    return features


def is_whole_archive(path: Path) -> bool:
    """Whether an .npz file is there, with every array matching its checksum."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:  # damage can take any form
        return False


def _keys_of(path: Path) -> list[str]:
    """A damaged chunk has none, so its rows are computed again."""
    if is_whole_archive(path):
        with np.load(path) as chunk:
            if "keys" in chunk:
                return list(chunk["keys"].tolist())
    path.unlink(missing_ok=True)
    return []


def _half(values: np.ndarray) -> np.ndarray:
    """Half precision halves the disk; values past its range keep full precision."""
    return values.astype(np.float16) if np.abs(values).max() < np.finfo(np.float16).max else values


def _prune(folder: Path) -> None:
    """Past the size limit, drop chunks that were not used today, oldest first."""
    states = {path: path.stat() for path in folder.glob("[!.]*")}
    total = 0
    for path in sorted(states, key=lambda path: states[path].st_mtime, reverse=True):
        total += states[path].st_size
        if total > KEEP_BYTES and time.time() - states[path].st_mtime > KEEP_SECONDS:
            path.unlink(missing_ok=True)
