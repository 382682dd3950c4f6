"""How far a model moves when validation images are resized, recompressed or tinted.

Run it in a finished workspace, with the name of `tuned` or of a network.
Only the first fold's images are used, with the fold models that held them out.
"""

import sys

import cv2
import numpy as np

from dermai.data.images import decode, encode_jpeg, map_images, model_input
from dermai.data.pack import Pack
from dermai.data.split import number_classes, read_split
from dermai.ensembles.decision import calibrate, decide
from dermai.ensembles.rules import combine
from dermai.ensembles.scored import Scored
from dermai.evaluation.metrics import measure
from dermai.models.runtime import Session
from dermai.models.saved import OUTPUTS, locator
from dermai.workspace import NETWORKS, RAW, SPLIT, TRAINED, TUNED

PER_CLASS = 40
ALTERATIONS = {
    "600 x 450, quality 100": lambda pixels: decode(encode_jpeg(cv2.resize(pixels, (600, 450)), 100)),
    "300 x 225, quality 60": lambda pixels: decode(encode_jpeg(cv2.resize(pixels, (300, 225)), 60)),
    "Red +10%, blue -10%": lambda pixels: cv2.transform(pixels, np.diag([1.1, 1, 0.9])),
    "Red -15%, green -5%": lambda pixels: cv2.transform(pixels, np.diag([0.85, 0.95, 1])),
}

model = Scored.read(TUNED if sys.argv[1] == "tuned" else NETWORKS, sys.argv[1]).model
networks, split, raw = model.members or [model], read_split(SPLIT), Pack(RAW)
rows = np.sort(split[split["fold"] == 0].sample(frac=1, random_state=0).groupby("label").head(PER_CLASS).index)
labels, locate = number_classes(split)[1][rows], locator(TRAINED.iterdir())


def first_fold(member, images, exact=False):
    part, size = member.network.parts[0], member.network.input_size
    head, inputs = Session(locate(part.head)), np.stack([model_input(pixels, size) for pixels in images])
    features = Session(locate(part.trunk), exact).run_images(OUTPUTS, inputs)
    return calibrate(member.calibration, head.run(["logits"], **features)["logits"][:, :1])


def answers(members):
    probabilities = members[0]
    if model.rule:
        probabilities = calibrate(model.calibration, combine(model.rule, model.rule_parameters, np.stack(members, 1)))
    return probabilities, decide(model.decision_weights, probabilities)


def report(name, probabilities, predicted):
    scores = measure(labels, probabilities, predicted)
    figures = scores["balanced_accuracy"][0], scores["auc"][0], np.mean(predicted == clean[1])
    change = np.median(np.abs(probabilities - clean[0]).max(1))
    print(f"| {name} |", *(f"{value:.3f} |" for value in (*figures, change)), flush=True)


print(f"| {len(rows)} images | Balanced accuracy | Macro AUC | Same label | Median largest change |")
print("|---" * 5 + "|")
clean = answers([Scored.read(NETWORKS, member.name).val.on(rows).probabilities for member in networks])
report("Unaltered", *clean)
originals = list(map_images(raw.pixels, split["image_id"][rows]))
report("Unaltered, in float32", *answers([first_fold(member, originals, exact=True) for member in networks]))
for name, alter in ALTERATIONS.items():
    images = list(map_images(alter, originals))
    report(name, *answers([first_fold(member, images) for member in networks]))
