"""Holds out each source or clinic in turn, and scores a model of all the others on it."""

import numpy as np
import pandas as pd

from dermai.config import Config
from dermai.console import notice
from dermai.data.pack import Pack
from dermai.data.split import RESERVED_FOLD, TEST_FOLD, read_split
from dermai.ensembles.building import Builder
from dermai.errors import InputError
from dermai.evaluation.bootstrap import estimate_class, lesion_weights
from dermai.evaluation.metrics import measure, set_metrics
from dermai.evaluation.studies import train_for_logits
from dermai.inference.decision import not_ruled_out
from dermai.training.task import Task
from dermai.training.trained import HeldOutLogits
from dermai.workspace.paths import AUGMENTED, RAW, SPLIT


def clinics_study(config: Config) -> pd.DataFrame:
    """A row for each clinic, network, class and metric. The workspace's own test part takes no part."""
    name = config.studies.clinics.backbone or next(iter(config.backbones))
    if name not in config.backbones:
        raise InputError(f"studies.clinics.backbone in params.yaml: {name} is not in backbones.")
    settings = config.backbones[name]
    split = read_split(SPLIT)
    raw = Pack(RAW)
    sources = raw.manifest["source"]
    clinics = raw.manifest.get("clinic", sources).replace("", None).fillna(sources)
    sizes = clinics[split["part"] == "train"].value_counts(sort=False)
    held_out = sizes.index[sizes >= config.studies.clinics.min_images]
    if len(sizes) < 2 or held_out.empty:
        raise InputError(
            "The study needs several sources or clinics, one of them with studies.clinics.min_images training images. "
            "Add a source with --data, or give the labels a column named clinic."
        )
    rows = []
    for clinic in held_out:
        own_split = _without(split, clinics == clinic)
        folds = [(own_split["fold"] == fold).to_numpy() for fold in range(settings.folds or config.split.folds)]
        task = Task.of_folds(raw, Pack(AUGMENTED), own_split, folds)
        if len(task.classes) < 2 or not len(task.test_rows) or not all(fold.any() for fold in folds):
            notice(f"{clinic} is not held out: too little is left to train on.")
            continue
        notice(f"Holding out {clinic}.")
        for model, logits in train_for_logits(name, settings, task).items():
            rows += [{"clinic": clinic, "model": model} | row for row in _scores(config, task, logits)]
    if not rows:
        raise InputError("No clinic could be held out: each holds classes that the others lack.")
    return pd.DataFrame(rows)


def _without(split: pd.DataFrame, is_clinic: pd.Series) -> pd.DataFrame:
    """The split with one clinic as its test part. Its classes that no other clinic has are set aside."""
    is_linked = is_clinic.groupby(split["group"]).transform("any")
    trains = (split["part"] == "train") & ~is_linked
    is_known = split["label"].isin(split["label"][trains])
    is_scored = (split["part"] == "train") & is_clinic & is_known
    return split.assign(
        part=np.select([trains, is_scored], ["train", "test"], "reserved"),
        fold=np.select([trains, is_scored], [split["fold"], TEST_FOLD], RESERVED_FOLD),
        label=split["label"].where(is_known, split["label"][trains].min()),  # so that such a class is no class here
    )


def _scores(config: Config, task: Task, logits: np.ndarray) -> list[dict[str, object]]:
    """For each critical class against the rest; without one, for every class."""
    builder = Builder(task.split, config.decision)
    rows, folds = np.nonzero(task.validates)
    model = builder.network(HeldOutLogits(rows, logits[rows, folds], logits[task.test_rows]))
    test = model.test
    labels = builder.labels[test.rows]
    groups = task.split["group"].to_numpy()[test.rows]
    weights = lesion_weights(groups, config.evaluate.resamples)
    is_kept = not_ruled_out(model.set_thresholds, test.probabilities, test.predicted)
    values = measure(labels, test.probabilities, test.predicted, weights) | set_metrics(labels, is_kept, weights)
    scores: list[dict[str, object]] = []
    for index in builder.critical or range(len(builder.classes)):
        counts = {"class": builder.classes[index], "images": len(labels), "cases": int(np.sum(labels == index))}
        estimates = estimate_class(values, index, labels, groups)
        for metric in ("auc", "sensitivity", "specificity", "coverage"):
            scores.append(counts | {"metric": metric} | estimates[metric])
    return scores
