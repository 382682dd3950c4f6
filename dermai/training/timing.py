"""How long a backbone last trained. It is kept outside DVC's outputs, whose hashes must not depend on the clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from dermai.files import read_json, write_json
from dermai.workspace.paths import scratch


@contextmanager
def timed(backbone: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    write_json(scratch("timings") / backbone, time.monotonic() - start)


def training_seconds(backbone: str) -> float:
    """NaN if it was trained elsewhere."""
    try:
        return float(read_json(scratch("timings") / backbone))
    except (OSError, ValueError, TypeError):
        return float("nan")
