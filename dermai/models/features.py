"""A frozen trunk's features, computed once and kept in chunks.

A chunk is named by the hash of the trunk and of the very pixels it was given. So it cannot be stale, a killed
run goes on from its last chunk, and every head, fold and study shares it.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dermai.console import progress
from dermai.files import replacing
from dermai.workspace import scratch

CHUNK = 256
KEEP_BYTES = 8 * 2**30
KEEP_SECONDS = 24 * 3600

Extractor = Callable[[np.ndarray], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Features:
    chunks: Sequence[Path]

    def read(self, name: str) -> Iterator[np.ndarray]:
        for path in self.chunks:
            with np.load(path) as chunk:
                yield chunk[name].astype(np.float32)

    def rows(self, name: str, wanted: np.ndarray) -> np.ndarray:
        """The rows with these ascending numbers, without holding the others."""
        found, start = [], 0
        for block in self.read(name):
            found.append(block[wanted[(wanted >= start) & (wanted < start + len(block))] - start])
            start += len(block)
        return np.concatenate(found)


def extract(
    run: Extractor, trunk_digest: str, load: Callable[[np.ndarray], np.ndarray], blocks: Sequence[np.ndarray], name: str
) -> Features:
    """Features of the inputs that `load` gives for these rows. No chunk spans two blocks."""
    folder, chunks = scratch("features"), []
    with progress(name, total=sum(map(len, blocks)), unit="image") as bar:
        for rows in blocks:
            for start in range(0, len(rows), CHUNK):
                images = load(rows[start : start + CHUNK])
                path = folder / f"{trunk_digest[:24]}-{hashlib.sha256(images.data).hexdigest()[:24]}.npz"
                if not path.exists():
                    values = run(images)
                    with replacing(path) as temporary:
                        np.savez(temporary, pooled=values["pooled"], cells=_half(values["cells"]))
                path.touch()
                chunks.append(path)
                bar.update(len(images))
    _prune(folder)
    return Features(chunks)


def _half(values: np.ndarray) -> np.ndarray:
    """Half precision halves the disk; values past its range keep full precision."""
    return values.astype(np.float16) if np.abs(values).max() < np.finfo(np.float16).max else values


def _prune(folder: Path) -> None:
    """Past the size limit, drop chunks that were not used today, oldest first."""
    total = 0
    for status, path in sorted(
        ((path.stat(), path) for path in folder.glob("[!.]*")), key=lambda item: -item[0].st_mtime
    ):
        total += status.st_size
        if total > KEEP_BYTES and time.time() - status.st_mtime > KEEP_SECONDS:
            path.unlink(missing_ok=True)
