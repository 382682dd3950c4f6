"""A folder of images as two files, `images.zip` and `manifest.csv`: DVC is slow on many small files."""

import hashlib
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dermai.data.images import decode
from dermai.data.tables import read_table, write_table


def write_pack(folder: Path, images: Iterable[tuple[dict[str, str], bytes]], columns: Sequence[str]) -> None:
    """Files keep their bytes and are named by their hash. Equal content gives an equal pack."""
    folder.mkdir(parents=True, exist_ok=True)
    rows, stored = [], set()
    with zipfile.ZipFile(folder / "images.zip", "w") as archive:
        for row, content in images:
            name = hashlib.sha256(content).hexdigest()[:32]
            if name not in stored:
                archive.writestr(zipfile.ZipInfo(name), content)
                stored.add(name)
            rows.append(row | {"file": name})
    write_table(folder / "manifest.csv", pd.DataFrame(rows, columns=[*columns, "file"]))


def read_manifest(folder: Path) -> pd.DataFrame:
    return read_table(folder / "manifest.csv")


class Pack:
    def __init__(self, folder: Path) -> None:
        self.manifest = read_manifest(folder)
        self._archive = zipfile.ZipFile(folder / "images.zip")
        self._files = dict(zip(self.manifest["image_id"], self.manifest["file"], strict=True))

    def pixels(self, image_id: str) -> np.ndarray:
        return decode(self._archive.read(self._files[image_id]))
