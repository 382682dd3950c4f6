"""`dermai sample`: generated photos with a label table, to try DermAI without any data."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from dermai.data.generated import generate
from dermai.data.images import encode_jpeg
from dermai.data.tables import read_table, write_table
from dermai.errors import InputError

PREFIX = "dermai-sample-"
"""Starts each name, so that a model of these photos knows that they are generated."""
DIAGNOSES = {"mel": "melanoma", "nv": "nevus", "bkl": "benign keratosis"}
OTHER_LIGHT = np.diag([0.8, 0.9, 1.1])


def write_sample(folder: Path, lesions: int, seed: int, other_camera: bool) -> int:
    """Returns the number of photos. An earlier sample in the folder grows by them."""
    labels = folder / "labels.csv"
    if any(path != labels and not path.name.startswith(PREFIX) for path in folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files. Name a new folder.")
    earlier = read_table(labels) if labels.exists() else pd.DataFrame(columns=["image"])
    if "image" not in earlier or not earlier["image"].str.startswith(PREFIX).all():
        raise InputError(f"{labels} is not from `dermai sample`. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    numbers: dict[str, int] = {}
    rows = []
    for row, pixels in generate(2 * lesions, seed):  # more than half of all lesions have one of these diagnoses
        if row["label"] not in DIAGNOSES or numbers.setdefault(row["lesion_id"], len(numbers)) >= lesions:
            continue
        lesion = f"{seed}-{numbers[row['lesion_id']]:03d}"
        name = f"{PREFIX}{lesion}-{row['image_id'][-1]}.jpg"
        if other_camera:
            pixels = cv2.GaussianBlur(cv2.transform(pixels, OTHER_LIGHT), (0, 0), 0.7)
        (folder / name).write_bytes(encode_jpeg(pixels))
        rows.append({"image": name, "diagnosis": DIAGNOSES[row["label"]], "lesion": lesion})
    write_table(labels, pd.concat([earlier, pd.DataFrame(rows)]).drop_duplicates("image", keep="last"))
    return len(rows)
