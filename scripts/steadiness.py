"""How far a model moves when validation images are resized, recompressed or tinted.

Run it in a finished workspace, with the name of `tuned` or of a network. A second argument names a folder with other
files of the workspace's images, such as full-size originals. Only the first fold's models are used, and, but for that
folder, only images that they held out.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from dermai.config import load_config
from dermai.data.images import decode, encode_jpeg, read_file
from dermai.data.pack import Pack
from dermai.data.sources.archives import find_images
from dermai.data.split import number_classes, read_split
from dermai.ensembles.scored import Scored, model_folders
from dermai.evaluation.metrics import measure
from dermai.inference.decision import decide
from dermai.inference.predictor import Predictor, StoredModel
from dermai.parallel import map_images
from dermai.workspace.paths import RAW, SPLIT, TRAINED

PER_CLASS = 40
ALTERATIONS = {
    "600 x 450, quality 100": lambda pixels: decode(encode_jpeg(cv2.resize(pixels, (600, 450)), 100)),
    "300 x 225, quality 60": lambda pixels: decode(encode_jpeg(cv2.resize(pixels, (300, 225)), 60)),
    "Red +10%, blue -10%": lambda pixels: cv2.transform(pixels, np.diag([1.1, 1, 0.9])),
    "Red -15%, green -5%": lambda pixels: cv2.transform(pixels, np.diag([0.85, 0.95, 1])),
}

model = Scored.read(model_folders(load_config())[sys.argv[1]], sys.argv[1]).model
stored_model = StoredModel(model, list(TRAINED.iterdir()), version="workspace")
predictor = Predictor(stored_model)
split = read_split(SPLIT)
raw = Pack(RAW)
rows = np.sort(split[split["fold"] == 0].sample(frac=1, random_state=0).groupby("label").head(PER_CLASS).index)
labels = number_classes(split)[1][rows]


def answer_images(images, predictor=predictor):
    """Probabilities and labels, from the first fold's models."""
    extracted = list(map_images(predictor.extractor.extract, images))
    probabilities = predictor.combine(predictor.member_probabilities(extracted, folds=slice(1)), extracted)
    return probabilities, decide(model.decision_weights, probabilities)


def report(name, changed, unchanged, truth=None):
    scores = {} if truth is None else measure(truth, *changed)
    figures = [f"{scores[key][0]:.3f}" if scores else "" for key in ("balanced_accuracy", "auc")]
    same, change = np.mean(changed[1] == unchanged[1]), np.abs(changed[0] - unchanged[0]).max(1)
    cells = name, *figures, f"{same:.0%}", f"{np.median(change):.3f} ({change.max():.2f})"
    print(f"| {' | '.join(cells)} |", flush=True)


print(f"| {len(rows)} images | Balanced accuracy | Macro AUC | Same label | Change, median (worst) |")
print("|---" * 5 + "|")
stored = list(map_images(raw.pixels, split["image_id"][rows]))
clean = answer_images(stored)
report("Unaltered", clean, clean, labels)
report("Unaltered, in float32", answer_images(stored, Predictor(stored_model, exact=True)), clean, labels)
for name, alter in ALTERATIONS.items():
    report(name, answer_images(list(map_images(alter, stored))), clean, labels)
for folder in map(Path, sys.argv[2:]):
    files = find_images([folder])
    given, own = [decode(read_file(path)) for path in files], [raw.pixels(path.stem) for path in files]
    report(f"{len(files)} files of {folder.name}", answer_images(given), answer_images(own))
