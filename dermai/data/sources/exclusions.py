"""Tells the user of the images that reading leaves out, and counts them for the report's flow of images."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dermai.console import notice

_counts: ContextVar[Counter[str] | None] = ContextVar("exclusions", default=None)


@contextmanager
def counting_exclusions() -> Iterator[Counter[str]]:
    """Gives the number of images for each reason."""
    counts: Counter[str] = Counter()
    token = _counts.set(counts)
    try:
        yield counts
    finally:
        _counts.reset(token)


def exclude(images: int, reason: str, details: str = "") -> None:
    """`reason` follows the number, as in "12 images without a diagnosis"."""
    if images:
        notice(f"Left out {images:,} {reason}{details}.")
        if (counts := _counts.get()) is not None:
            counts[reason] += images
