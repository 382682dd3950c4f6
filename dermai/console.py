"""Notices and progress bars. Both go to stderr, which leaves stdout to results."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def notice(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress(description: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar with the time left. Short work shows none, and a log file gets a line twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(items, description, delay=1, mininterval=interval, maxinterval=60, **options)
