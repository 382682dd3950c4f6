"""Builds an adapted model from local images, and scores it against its parent on those that it held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dermai.config import Decision
from dermai.data.diagnoses import MALIGNANCY, malignancy, match_classes, meaning
from dermai.data.seen import fingerprints, stored_thumbnail
from dermai.data.split import find_groups, stratified_group_split
from dermai.ensembles.adaptation import FOLDS, METHODS, LocalData, embedding_space, fit_local, held_out_logits
from dermai.ensembles.calibration import fit_set_thresholds, needed_boost, validation_scores
from dermai.errors import InputError
from dermai.evaluation.bootstrap import estimate, estimate_share, lesion_weights
from dermai.files import value_digest
from dermai.inference.adapted import head_inputs, parent_scores, with_unchecked
from dermai.inference.decision import decide, softmax
from dermai.inference.saved import ADAPTED, FORMAT, Adaptation, SavedModel, pack_arrays, store
from dermai.scores import confusion, label_metrics

FEWEST_CASES = 10
FAMILIAR_SHARE = 0.98
"""So many of the clinic's own images count as familiar to the adapted model."""
NOVELTY_ROOM = 0.1


@dataclass(frozen=True, kw_only=True)
class LocalImages:
    table: pd.DataFrame
    """A manifest, with each image's class as `truth`."""
    thumbnails: np.ndarray
    probabilities: np.ndarray
    """The parent's, images x its classes."""
    embeddings: np.ndarray
    novelty: np.ndarray


@dataclass(frozen=True)
class Adapted:
    model: SavedModel
    held_out: pd.DataFrame
    """For each image its `label`, and what was `predicted` without it and `predicted_parent`."""


def class_cover(parent: Sequence[str], local: Sequence[str]) -> np.ndarray:
    """The parent's classes x the local ones. "benign" stands for the benign classes that have no local class."""
    covers = np.array([[name == own for own in local] for name in parent])
    for column, own in enumerate(local):
        if meaning(own) in MALIGNANCY and own not in parent:
            covers[:, column] = [malignancy(name) == meaning(own) and name not in local for name in parent]
    return covers.astype(float)


def refit(parent: SavedModel, images: LocalImages, name: str, folder: Path, floor: float) -> Adapted:
    """A new calibration, a new head or a blend of both. Its files are written to `folder`."""
    table = images.table
    local = sorted(table["truth"].unique())
    labels = pd.Index(local).get_indexer(table["truth"])
    covers = class_cover(parent.classes, local)
    # The user's own classes are another task if none of them is one of the parent's.
    unchecked = [own for own, row in zip(parent.classes, covers, strict=True) if covers.any() and not row.any()]
    classes = [*local, *unchecked]
    methods = list(METHODS) if covers.any(0).all() else ["head", "blend"] if covers.any() else ["head"]

    space = embedding_space(images.embeddings)
    scores = parent_scores(images.probabilities, parent.decision_weights, covers)
    data = LocalData(
        parent_scores=scores, inputs=head_inputs(space, images.embeddings), labels=labels, groups=find_groups(table)
    )
    fitted = fit_local(data, methods)
    shares = np.bincount(labels) / len(labels)
    of_unchecked = images.probabilities[:, [parent.classes.index(own) for own in unchecked]]
    unchecked_weight = _unchecked_weight(of_unchecked.sum(1))
    head = space | {"landmarks": fitted.landmarks, "coefficients": fitted.coefficients}
    adaptation = Adaptation(
        method=fitted.method,
        covers=covers.tolist(),
        parent_weight=fitted.parent_weight,
        head_weight=fitted.head_weight,
        bias=(fitted.bias + np.log(shares)).tolist(),  # from balanced logits to the clinic's own class mix
        head=store(folder, "local-head.npz", pack_arrays(**head)) if fitted.head_weight else None,
        unchecked=unchecked,
        unchecked_weight=unchecked_weight,
        novelty_limit=max(1.0, float(np.quantile(images.novelty, FAMILIAR_SHARE)) + NOVELTY_ROOM),
    )

    probabilities = with_unchecked(
        softmax(held_out_logits(data, methods) + np.log(shares)), of_unchecked, unchecked_weight
    )
    decision = _decision(parent).model_copy(update={"prior_power": 1.0, "critical_sensitivity": floor})
    critical = [index for index in match_classes(decision.critical, classes) if index < len(local)]
    balanced = np.r_[1 / shares, np.full(len(unchecked), 1 / shares.max())]
    weights, predicted = _operating_point(
        balanced, probabilities, labels, groups=data.groups, critical=critical, goal=floor
    )
    changes = {
        "classes": classes,
        "adaptation": adaptation,
        "decision_weights": weights,
        "set_thresholds": fit_set_thresholds(probabilities, labels, decision, critical),
        "settings": decision.model_dump() | {"method": fitted.method},
        "validation": validation_scores(classes, labels, probabilities, predicted),
    }
    as_local = {own: local[row.argmax()] for own, row in zip(parent.classes, covers, strict=True) if row.any()}
    before = _parents_labels(parent, images).map(lambda own: as_local.get(own, own))
    return _adapted(parent, images, name, folder, changes=changes, after=np.array(classes)[predicted], before=before)


def reset_operating_point(
    parent: SavedModel, images: LocalImages, name: str, folder: Path, sensitivity: float
) -> Adapted:
    """Keep the probabilities, and weigh each critical class just so that it reaches this sensitivity here."""
    labels = pd.Index(parent.classes).get_indexer(images.table["truth"])
    decision = _decision(parent).model_copy(update={"critical_sensitivity": sensitivity})
    critical = [
        index for index in match_classes(decision.critical, parent.classes) if (labels == index).sum() >= FEWEST_CASES
    ]
    if not critical:
        raise InputError(
            f"A sensitivity needs {FEWEST_CASES} or more images of a critical class ({', '.join(decision.critical)})."
        )
    start = np.array(parent.decision_weights)
    start[critical] *= 1e-6  # so that the weight can fall as well as rise
    groups = find_groups(images.table)
    weights, predicted = _operating_point(
        start, images.probabilities, labels, groups=groups, critical=critical, goal=sensitivity
    )
    changes = {
        "adaptation": None,
        "decision_weights": weights,
        "settings": decision.model_dump() | {"method": "operating point"},
        "validation": validation_scores(parent.classes, labels, images.probabilities, predicted),
    }
    return _adapted(
        parent,
        images,
        name,
        folder,
        changes=changes,
        after=np.array(parent.classes)[predicted],
        before=_parents_labels(parent, images),
    )


def _decision(parent: SavedModel) -> Decision:
    return Decision(**{key: value for key, value in parent.settings.items() if key in Decision.model_fields})


def _parents_labels(parent: SavedModel, images: LocalImages) -> pd.Series:
    return pd.Series(np.array(parent.classes)[decide(parent.decision_weights, images.probabilities)])


def _unchecked_weight(shares: np.ndarray) -> float:
    """None of n images had these classes, so by Laplace's rule they get at most 1 in n + 2 on average."""
    for weight in np.geomspace(1, 1e-4, 41):
        if np.mean(weight * shares / (weight * shares + 1 - shares + 1e-9)) <= 1 / (len(shares) + 2):
            break
    return float(weight)


def _operating_point(
    start: np.ndarray,
    probabilities: np.ndarray,
    labels: np.ndarray,
    *,
    groups: np.ndarray,
    critical: list[int],
    goal: float,
) -> tuple[list[float], np.ndarray]:
    """Weights that raise the critical classes to the goal, and each image's label by those fitted without it."""

    def fit(rows: np.ndarray) -> list[float]:
        weights = start.copy()
        for index in critical:
            weights[index] *= needed_boost(probabilities[rows & (labels == index)] * weights, index, goal)
        return (weights / weights.min()).tolist()

    folds = stratified_group_split(groups, labels, [1] * FOLDS, seed=0)
    predicted = np.zeros(len(labels), int)
    for fold in np.unique(folds):
        predicted[folds == fold] = decide(fit(folds != fold), probabilities[folds == fold])
    return fit(np.ones(len(labels), bool)), predicted


def _adapted(
    parent: SavedModel,
    images: LocalImages,
    name: str,
    folder: Path,
    *,
    changes: dict[str, Any],
    after: np.ndarray,
    before: pd.Series,
) -> Adapted:
    table = images.table
    greys = np.array([stored_thumbnail(thumbnail) for thumbnail in images.thumbnails])
    digest = value_digest(table[["pixel_hash", "truth"]].to_numpy().tolist())[:32]
    facts = {
        "data_digest": digest,
        "split_digest": digest,
        "images": table["truth"].value_counts().sort_index().to_dict(),
        "sources": table["source"].value_counts().to_dict(),
        "seen": store(folder, "seen.npz", pack_arrays(**fingerprints(table, greys, np.ones(len(table), bool)))),
    }
    own: dict[str, Any] = {
        "format": FORMAT,
        "name": name,
        "family": ADAPTED,
        "parent": parent,
        "data": parent.data.model_copy(update=facts),
    }
    trained = {"network", "backbone", "members", "rule", "rule_parameters"}
    model = SavedModel(**{key: value for key, value in parent if key not in trained} | changes | own)
    held_out = table[["image_id", "pixel_hash"]].assign(
        label=table["truth"], group=find_groups(table), predicted=after, predicted_parent=before
    )
    return Adapted(model, held_out)


def before_and_after(adapted: Adapted) -> dict[str, dict[str, dict[str, float]]]:
    """Each score `before`, `after` and as their `gain`, with intervals from the same resamples."""
    table = adapted.held_out
    classes = pd.Index(sorted({*table["label"], *table["predicted"], *table["predicted_parent"]}))
    labels = classes.get_indexer(table["label"])
    weights = lesion_weights(table["group"].to_numpy(), 1000)
    before, after = (
        label_metrics(confusion(labels, classes.get_indexer(table[column]), len(classes), weights))
        for column in ("predicted_parent", "predicted")
    )
    series = {name: (before[name], after[name], 0) for name in ("balanced_accuracy", "accuracy")}
    for name, cases in table.groupby("label")["group"].nunique().items():
        index = classes.get_loc(name)
        series[f"sensitivity_{name}"] = (
            before["class_sensitivity"][:, index],
            after["class_sensitivity"][:, index],
            cases,
        )
    return {
        name: {
            "before": estimate_share(old, lesions),
            "after": estimate_share(new, lesions),
            "gain": estimate(new - old),
        }
        for name, (old, new, lesions) in series.items()
    }
