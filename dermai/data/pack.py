"""A folder of images as two files, `images.zip` and `manifest.csv`: DVC is slow on many small files."""

import hashlib
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dermai.data.images import decode
from dermai.data.sources.archives import Entry
from dermai.data.tables import read_table, write_table


def write_pack(
    folder: Path,
    images: Iterable[tuple[dict[str, str], bytes]],
    columns: Sequence[str],
    masks: Mapping[str, Entry] | None = None,
) -> None:
    """Files keep their bytes and are named by their hash. Equal content gives an equal pack. `masks` is by image id."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    with zipfile.ZipFile(folder / "images.zip", "w") as archive:

        def add(content: bytes) -> str:
            name = hashlib.sha256(content).hexdigest()[:32]
            if name not in archive.NameToInfo:
                archive.writestr(zipfile.ZipInfo(name), content)
            return name

        for row, content in images:
            mask = masks.get(row["image_id"]) if masks else None
            rows.append(row | {"file": add(content), "mask": add(mask.read()) if mask else ""})
    own_columns = ["file", "mask"] if masks else ["file"]
    write_table(folder / "manifest.csv", pd.DataFrame(rows, columns=[*columns, *own_columns]))


def read_manifest(folder: Path) -> pd.DataFrame:
    return read_table(folder / "manifest.csv")


class Pack:
    def __init__(self, folder: Path) -> None:
        self.manifest = read_manifest(folder)
        self._archive = zipfile.ZipFile(folder / "images.zip")
        self._files = dict(zip(self.manifest["image_id"], self.manifest["file"], strict=True))

    def pixels(self, image_id: str) -> np.ndarray:
        return decode(self._archive.read(self._files[image_id]))
