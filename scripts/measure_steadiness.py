"""How far a model's answers move when images are altered, or when it runs in another way.

    python scripts/measure_steadiness.py MODEL

Run it in a finished workspace. It writes measured/steadiness.csv. The images are the first fold's, at most 40 a class,
and are answered by that fold's models.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pandas as pd

from dermai.data.images import decode, encode_jpeg
from dermai.data.pack import Pack
from dermai.data.split import number_classes, read_split
from dermai.data.tables import write_table
from dermai.evaluation.metrics import measure
from dermai.inference.decision import decide
from dermai.inference.predictor import Predictor
from dermai.parallel import map_images
from dermai.serving.export import export_file
from dermai.serving.references import find_model
from dermai.workspace.paths import RAW, SPLIT

PER_CLASS = 40
ALTERATIONS = {
    "Enlarged to 600 x 450, quality 100": lambda pixels: decode(encode_jpeg(cv2.resize(pixels, (600, 450)), 100)),
    "Shrunk to 300 x 225, quality 60": lambda pixels: decode(encode_jpeg(cv2.resize(pixels, (300, 225)), 60)),
    "Red +10%, blue -10%": lambda pixels: cv2.transform(pixels, np.diag([1.1, 1, 0.9])),
}

stored = find_model(sys.argv[1])
predictor = Predictor(stored)
split = read_split(SPLIT)
rows = np.sort(split[split["fold"] == 0].sample(frac=1, random_state=0).groupby("label").head(PER_CLASS).index)
labels = number_classes(split)[1][rows]
images = list(map_images(Pack(RAW).pixels, split["image_id"][rows]))


def answer(photos: Sequence[np.ndarray], by: Predictor = predictor, folds: slice = slice(1)) -> np.ndarray:
    extracted = list(map_images(by.extractor.extract, photos))
    return by.combine(by.member_probabilities(extracted, folds), extracted)


def compare(name: str, changed: np.ndarray, unchanged: np.ndarray, is_held_out: bool = True) -> dict[str, object]:
    predicted, before = (decide(stored.model.decision_weights, values) for values in (changed, unchanged))
    changes = np.abs(changed - unchanged).max(1)
    return {
        "change": name,
        "images": len(changed),
        "auc": measure(labels, changed, predicted)["auc"][0] if is_held_out else np.nan,
        "same_label": np.mean(predicted == before),
        "median": np.median(changes),
        "largest": changes.max(),
    }


clean = answer(images)
table = [compare("Unchanged", clean, clean)]
table += [compare(name, answer(list(map(alter, images))), clean) for name, alter in ALTERATIONS.items()]
table.append(compare("In float32, as without VNNI or bfloat16", answer(images, Predictor(stored, exact=True)), clean))
with tempfile.TemporaryDirectory() as folder:
    export_file(path := Path(folder, "model.onnx"), stored)
    session = onnxruntime.InferenceSession(path)
exported = np.array([session.run(["probabilities"], {"image": pixels})[0] for pixels in images])
table.append(compare("As one file in ONNX Runtime, all folds", exported, answer(images, folds=slice(None)), False))
write_table(Path("measured/steadiness.csv"), pd.DataFrame(table))
