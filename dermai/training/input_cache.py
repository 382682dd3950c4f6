"""Keeps what the learning layers are fed, so that only the first epoch decodes images and runs the frozen stages."""

import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Self

import numpy as np

from dermai.workspace.paths import scratch

MAX_BYTES = 32 * 2**30


class InputCache:
    """A nameless file with a record for each row. Rows past its share of the disk are computed each time."""

    def __init__(self, rows: int) -> None:
        folder = scratch("temporary")
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._room = min(MAX_BYTES, shutil.disk_usage(folder).free // 4)
        self._filled = np.zeros(rows, bool)
        self._record = np.dtype([])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read(self, rows: np.ndarray, compute: Callable[[np.ndarray], list[np.ndarray]]) -> list[np.ndarray]:
        known = self._filled[rows]
        computed = [] if known.all() else compute(rows[~known])
        if computed:
            self._record = np.dtype([("", values.dtype, values.shape[1:]) for values in computed])
        records = np.empty(len(rows), self._record)
        fields = self._record.names or ()
        for field, values in zip(fields, computed, strict=False):
            records[field][~known] = values
        for row, is_known, content in zip(rows, known, records.view(np.uint8).reshape(len(rows), -1), strict=True):
            offset = int(row) * records.itemsize
            if is_known:
                os.preadv(self._file.fileno(), [content.data], offset)
            elif offset + records.itemsize <= self._room:
                self._filled[row] = os.pwrite(self._file.fileno(), content.data, offset) == records.itemsize
        return [records[field] for field in fields]
