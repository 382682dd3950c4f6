"""Scores a model's answers on labelled images from elsewhere."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dermai.data.diagnoses import MALIGNANCY, full_name, malignancy, match_classes
from dermai.data.split import find_groups
from dermai.evaluation.audit import subgroup_of
from dermai.evaluation.bootstrap import estimate, estimate_class, estimate_share, lesion_weights
from dermai.evaluation.metrics import measure, overall, set_metrics
from dermai.evaluation.outside_labels import knows_malignancy
from dermai.evaluation.tables import SUBGROUPS
from dermai.evaluation.verdict import Evidence, Verdict, judge
from dermai.inference.answer import Answer
from dermai.inference.saved import SavedModel
from dermai.scores import confusion

RESAMPLES = 1000
CLASS_METRICS = ("sensitivity", "specificity", "auc", "coverage")

Estimates = dict[str, dict[str, float]]


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """Answers beside the truth, at one level: the model's classes, or benign and malignant."""

    classes: list[str]
    images: pd.DataFrame
    labels: np.ndarray
    probabilities: np.ndarray
    predicted: np.ndarray
    is_kept: np.ndarray
    """Images x classes: whether the class is not ruled out."""

    def lesions(self, rows: np.ndarray) -> int:
        return int(self.images["lesion_id"][rows].nunique())

    def subset(self, rows: np.ndarray) -> "Scoring":
        arrays = {name: getattr(self, name)[rows] for name in ("labels", "probabilities", "predicted", "is_kept")}
        return Scoring(classes=self.classes, images=self.images[rows].reset_index(drop=True), **arrays)

    @cached_property
    def estimates(self) -> Estimates:
        """Every defined score with its interval. A class's own are named as in `sensitivity_mel`."""
        groups = find_groups(self.images)
        weights = lesion_weights(groups, RESAMPLES)
        values = measure(self.labels, self.probabilities, self.predicted, weights)
        values |= set_metrics(self.labels, self.is_kept, weights)
        scores = {name: estimate(values[name]) for name in overall(values)}
        scores["accuracy"] = estimate_share(values["accuracy"], len(set(groups)))
        for index, name in enumerate(self.classes):
            of_class = estimate_class(values, index, self.labels, groups)
            scores |= {f"{metric}_{name}": of_class[metric] for metric in CLASS_METRICS}
        return {name: score for name, score in scores.items() if np.isfinite(list(score.values())).all()}

    def evidence(self, index: int, validation: dict[str, float], floor: float) -> Evidence:
        name = self.classes[index]
        return Evidence(
            name=full_name(name).lower() if full_name(name) != name else name,
            cases=self.lesions(self.labels == index),
            others=self.lesions(self.labels != index),
            scores={metric: score for metric in CLASS_METRICS if (score := self.estimates.get(f"{metric}_{name}"))},
            validation=validation,
            floor=floor,
        )


def scorings(model: SavedModel, images: pd.DataFrame, answers: list[Answer]) -> tuple[Scoring | None, Scoring | None]:
    """By the model's classes, and as benign or malignant. `images` has `truth` and `malignancy`, where known."""
    classes = pd.Index(model.classes)
    by_class = Scoring(
        classes=model.classes,
        images=images,
        labels=classes.get_indexer(images["truth"]),
        probabilities=np.array([list(answer.probabilities.values()) for answer in answers]),
        predicted=classes.get_indexer([answer.predicted for answer in answers]),
        is_kept=np.array([classes.isin(answer.not_ruled_out) for answer in answers]),
    )
    coarse = None
    if knows_malignancy(model.classes) and set(model.classes) != set(MALIGNANCY):
        members = np.array([[malignancy(name) == kind for kind in MALIGNANCY] for name in model.classes])  # classes x 2
        truth = images["truth"].map(malignancy).replace("", None).fillna(images.get("malignancy", ""))
        labels = pd.Index(MALIGNANCY).get_indexer(truth)
        coarse = Scoring(
            classes=list(MALIGNANCY),
            images=images,
            labels=labels,
            probabilities=by_class.probabilities @ members,
            predicted=members.argmax(1)[by_class.predicted],
            is_kept=by_class.is_kept @ members,
        ).subset(labels >= 0)
    has_class = by_class.labels >= 0
    # Classes are scored only where they tell more: "melanoma" beside a bare "benign" is a two-way truth.
    if coarse and not has_class.all() and len(set(by_class.labels[has_class])) < 2:
        return None, coarse
    return by_class.subset(has_class), coarse


def verdict_on(model: SavedModel, by_class: Scoring | None, coarse: Scoring | None, floor: float) -> Verdict:
    """By the critical classes; or by malignancy, if the data has no finer labels; or else by every class it has."""

    def validation(pattern: str) -> dict[str, float]:
        keys = {metric: pattern.format(metric) for metric in CLASS_METRICS}
        return {metric: model.validation[key] for metric, key in keys.items() if key in model.validation}

    def of_class(scoring: Scoring, index: int, floor: float) -> Evidence:
        name = scoring.classes[index].replace("{", "{{").replace("}", "}}")
        return scoring.evidence(index, validation("{}_" + name), floor)

    if by_class is None:
        assert coarse
        return judge([coarse.evidence(1, validation("malignancy_{}"), floor)])
    if critical := match_classes(model.settings.get("critical", []), model.classes):
        return judge([of_class(by_class, index, floor) for index in critical])
    evidence = [of_class(by_class, index, 0) for index in np.unique(by_class.labels)]
    return judge([item for item in evidence if item.cases >= 10] or evidence)


def summarise(scoring: Scoring) -> dict[str, Any]:
    """The scores as `dermai evaluate --json` gives them. One that is not defined is None."""
    names = list(overall(measure(scoring.labels, scoring.probabilities, scoring.predicted)))
    names += [f"{metric}_{name}" for metric in CLASS_METRICS for name in scoring.classes]
    counts = confusion(scoring.labels, scoring.predicted, len(scoring.classes))[0].astype(int).tolist()
    return {
        "classes": scoring.classes,
        "scored_images": len(scoring.labels),
        **{name: scoring.estimates[name]["value"] if name in scoring.estimates else None for name in names},
        "intervals": {name: [score["low"], score["high"]] for name, score in scoring.estimates.items()},
        "confusion": {
            name: dict(zip(scoring.classes, row, strict=True))
            for name, row in zip(scoring.classes, counts, strict=True)
        },
    }


def subgroups(scoring: Scoring, critical: list[int]) -> list[dict[str, Any]]:
    shown = ["accuracy", *(f"{metric}_{scoring.classes[at]}" for at in critical for metric in CLASS_METRICS[:3])]
    rows = []
    for column in (column for column in SUBGROUPS if column in scoring.images):
        groups = subgroup_of(scoring.images, column)
        for group in groups.cat.remove_unused_categories().cat.categories if groups.nunique() > 1 else ():
            part = scoring.subset((groups == group).to_numpy())
            scores = {name: part.estimates[name] for name in shown if name in part.estimates}
            rows.append({"by": column, "group": group, "images": len(part.labels), "scores": scores})
    return rows
