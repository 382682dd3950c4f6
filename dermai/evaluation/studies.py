"""Trains and scores the studies' models. They are thrown away: none is saved or registered."""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dermai.config import Backbone, Config, network_name
from dermai.data.copies import COLUMNS, draw_copies, plan_copies
from dermai.data.pack import Pack, write_pack
from dermai.data.split import TEST_FOLD, read_split, stratified_group_split
from dermai.ensembles.building import Builder
from dermai.ensembles.scored import Predictions, Scored
from dermai.errors import InputError, raise_all
from dermai.evaluation.leakage import PROTOCOLS, protocol_masks, score_protocols
from dermai.evaluation.metrics import HEADLINE, measure
from dermai.inference.decision import softmax
from dermai.training.estimate import announce
from dermai.training.inputs import copies_frame
from dermai.training.jobs import discard, plan
from dermai.training.parents import check_parent_never_learned_held_out
from dermai.training.runner import train
from dermai.training.task import Task, find_parents
from dermai.training.trained import HeldOutLogits
from dermai.workspace.paths import AUGMENTED, NETWORKS, RAW, SPLIT, scratch


def train_for_logits(name: str, settings: Backbone, task: Task) -> dict[str, np.ndarray]:
    """By network, rows x fold models x classes."""
    check_parent_never_learned_held_out(name, settings, task)
    jobs = plan(name, settings, task)
    announce(jobs, task)
    fitted = train(name, settings, task)
    discard(jobs)
    return {settings.name or network_name(head, name): item.logits for head, item in fitted.items()}


def leakage_study(config: Config) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A row for each protocol, model and seed, and the facts that the report shows."""
    study = config.studies.leakage
    backbones = _leakage_backbones(config)
    split = read_split(SPLIT)
    raw = Pack(RAW)
    planned = plan_copies(split[split["part"] == "train"], study.per_class, config.augment.seed)
    runs = [(protocol, seed) for protocol in PROTOCOLS for seed in range(study.seeds)]
    probabilities: dict[str, np.ndarray] = {}
    with tempfile.TemporaryDirectory(dir=scratch("temporary")) as folder:
        size = max(settings.input_size for settings in backbones.values())
        write_pack(Path(folder), draw_copies(planned, raw, size, config.augment.seed, copies_frame(config)), COLUMNS)
        copies = Pack(Path(folder))
        parents = find_parents(split, copies)
        masks = [protocol_masks(split, parents, protocol, config.split.test_share, seed) for protocol, seed in runs]
        trains, validates = (np.column_stack(side) for side in zip(*masks, strict=True))
        task = Task(raw=raw, copies=copies, split=split, parents=parents, trains=trains, validates=validates)
        for name, settings in backbones.items():
            probabilities |= {
                model: softmax(logits) for model, logits in train_for_logits(name, settings, task).items()
            }
    if len(probabilities) > 1:
        probabilities["voting"] = np.mean(list(probabilities.values()), axis=0)
    table, summary = score_protocols(task, runs, probabilities, config.evaluate.resamples)
    means = pd.DataFrame(summary).round(6).to_dict("records")
    return table, {"copies": len(planned), "seeds": study.seeds, "summary": means}


def _leakage_backbones(config: Config) -> dict[str, Backbone]:
    study = config.studies.leakage
    if not config.evaluate.test:
        raise InputError("The leakage study scores on the test part. Set evaluate.test to true in params.yaml.")
    missing = [name for name in study.backbones if name not in config.backbones]
    raise_all("Mend params.yaml:", [f"studies.leakage.backbones: {name} is not in backbones" for name in missing])
    backbones = {}
    for name in study.backbones:
        settings = config.backbones[name]
        row = settings.catalogue_row
        size = math.ceil(max(study.input_size, row.min_size) / row.patch) * row.patch
        if row.is_imported or settings.is_derived:  # its graph may take one size only
            size = settings.input_size
        backbones[name] = settings.model_copy(update={"input_size": size, "epochs": study.epochs})
    return backbones


def training_size_study(config: Config) -> pd.DataFrame:
    """Every network's out-of-fold scores under each number of folds."""
    split = read_split(SPLIT)
    builder = Builder(split, config.decision)
    counts = sorted(set(config.studies.training_size.folds))
    predictions: dict[tuple[str, int], Predictions] = {}
    for name, settings in config.backbones.items():
        has_every_fold = settings.folds in (None, config.split.folds)
        to_train = [count for count in counts if not (has_every_fold and count == config.split.folds)]
        if to_train != counts:  # the main run trained these very folds
            for model in (settings.name or network_name(head, name) for head in settings.heads):
                predictions[model, config.split.folds] = Scored.read(NETWORKS, model).val
        folds = [(count, mask) for count in to_train for mask in _folds(split, count, config.split.seed)]
        task = Task.of_folds(Pack(RAW), Pack(AUGMENTED), split, [mask for _, mask in folds])
        for model, logits in train_for_logits(name, settings, task).items():
            for count in to_train:
                rows, columns = np.nonzero(task.validates & [number == count for number, _ in folds])
                held_out = HeldOutLogits(rows, logits[rows, columns], logits[task.test_rows][:, columns[:1]])
                predictions[model, count] = builder.network(held_out).val
    table = []
    for model, network in config.networks.items():
        for count in counts:
            item = predictions[model, count]
            values = measure(builder.labels[item.rows], item.probabilities, item.predicted)
            scores = {f"val_{key}": values[key][0] for key in HEADLINE}
            table.append({"model": model, "family": network.head, "folds": count} | scores)
    return pd.DataFrame(table)


def _folds(split: pd.DataFrame, count: int, seed: int) -> list[np.ndarray]:
    training = split[split["part"] == "train"]
    folds = np.full(len(split), TEST_FOLD)
    folds[training.index] = stratified_group_split(
        training["group"].to_numpy(), training["label"].to_numpy(), [1] * count, seed
    )
    if folds.max() < count - 1:
        raise InputError(
            f"There are too few lesions for {count} folds. Mend studies.training_size.folds in params.yaml."
        )
    return [folds == fold for fold in range(count)]
