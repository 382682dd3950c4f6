"""From files to a model, trunk features, and fine-tuning."""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

from benchmarks.inputs import SIZE, Inputs
from benchmarks.measure import Result, Row, contender, run
from dermai.catalogue import ARCHITECTURES
from dermai.data.split import number_classes, read_split
from dermai.ensembles.scored import Scored
from dermai.scores import auc

QUICK_SIZES = (224, 112)
"""The `quick` preset's own input size, and a smaller one."""
FINE_TUNED_SIZE = 112
# No weights of these are within the reach of every contender, so all use random ones.
RANDOM = ("resnet101", "mobilenet", "nasnet_mobile", "efficientnet_b7")


def held_out_scores(workspace: Path, model: str) -> dict[str, float]:
    test = Scored.read(workspace / "models/networks", model).test
    truth = number_classes(read_split(workspace / "data/split.csv"))[1][test.rows]
    areas = [auc(truth == label, test.probabilities[:, label]) for label in np.unique(truth)]
    return {"balanced_accuracy": balanced_accuracy_score(truth, test.predicted), "auc": float(np.mean(areas))}


def time_to_model(inputs: Inputs) -> Iterator[Row]:
    """Each peer meets DermAI's fastest run that is at least as accurate, or else its most accurate one."""
    ours = []
    for size in QUICK_SIZES:
        folder = inputs.workspace(f"quick-{size}", {"dino": _dino(size)}, inputs.whole)
        done = run("dvc", "repro", "calibrate", folder=folder)
        score = held_out_scores(folder, "tl-dino")["balanced_accuracy"]
        ours.append((score, done.timed(f"{size} px, BA {score:.3f}")))
    count = len(pd.read_csv(inputs.whole / "labels.csv"))
    for title, task, recipe, target in (
        ("five epochs of ResNet18", "fine_tune", {"backbone": "resnet18", "size": 128, "epochs": 5}, "5x"),
        ("DINOv2-S and logistic regression", "probe", {"backbone": "dinov2_small", "size": SIZE}, "1.5x"),
    ):
        theirs = contender("timm", task, inputs.whole, **recipe)
        goal = theirs.report["balanced_accuracy"]
        as_good = [result for score, result in ours if score >= goal] or [max(ours, key=lambda item: item[0])[1]]
        results = {"DermAI": min(as_good, key=lambda item: item.value), "timm": theirs.timed(f"BA {goal:.3f}")}
        yield Row(f"From {count:,} files to a model, against {title}", "s", results, target)


def features(inputs: Inputs) -> Iterator[Row]:
    names = [name for name in ARCHITECTURES if name != "tiny"]
    inputs.keras_weights(*(name for name in names if ARCHITECTURES[name].application and name not in RANDOM))
    counts = {name: 8 * int(np.clip(50 // ARCHITECTURES[name].cost.gigaflops, 1, 20)) for name in names}
    runs = {
        who: contender(who, "features", inputs.sample, counts=counts, random=RANDOM, size=SIZE)
        for who in ("DermAI", "Keras", "timm")
    }
    rows = []
    for name in names:
        results = {who: Result(item.report[name]) for who, item in runs.items() if name in item.report}
        rows.append(Row(f"Features, {name}", "images/s", results))
    yield from rows
    ours = geometric_mean(row.results["DermAI"].value for row in rows)
    faster = ours / geometric_mean(row.ratio or 1 for row in rows)
    yield Row("Features, geometric mean", "images/s", {"DermAI": Result(ours), "faster peer": Result(faster)}, "2.2x")


def fine_tuning(inputs: Inputs) -> Iterator[Row]:
    """Whole processes. Both train on the sample's training rows, and the AUC is that of its held-out rows."""
    theirs = contender("timm", "fine_tune", inputs.sample, backbone="dinov2_small", size=FINE_TUNED_SIZE, epochs=3)
    recipe = {"mode": "finetune", "stages": 1, "warm_start": True, "folds": 1, "epochs": 1, "views": 512}
    recipe |= {"batch_size": 32, "learning_rate": 0.0005, "trunk_rate": 0.0025, "fresh_views": True}
    folder = inputs.workspace("fine-tuning", {"dino": _dino(FINE_TUNED_SIZE) | recipe})
    ours = run("dvc", "repro", "calibrate", folder=folder)
    results = {
        "DermAI": ours.timed(f"AUC {held_out_scores(folder, 'tl-dino')['auc']:.3f}"),
        "timm": theirs.timed(f"AUC {theirs.report['auc']:.3f}"),
    }
    yield Row("Fine-tuning DINOv2-S", "s", results, "2x, at the same AUC")


def _dino(size: int) -> dict[str, object]:
    return {"architecture": "dinov2_small", "weights": "hub", "input_size": size}
