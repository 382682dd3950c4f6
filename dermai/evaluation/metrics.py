"""Every metric, for many weightings of the same images at once, which is what makes the bootstrap quick.

`weights` is resamples x images. Each metric comes back with one value per resample, NaN where it is undefined.
"""

import warnings
from collections.abc import Sequence

import numpy as np

HEADLINE = ("accuracy", "balanced_accuracy", "precision", "recall", "macro_f1", "auc", "kappa")
PER_CLASS = ("sensitivity", "specificity", "average_precision", "auc")
SCREENING_SENSITIVITY = 0.95
CALIBRATION_BINS = 15

Values = dict[str, np.ndarray]


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, float(otherwise)), where=bottom != 0)


def _macro(values: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # a resample with no defined class is NaN
        return np.nanmean(values, -1)


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray) -> np.ndarray:
    """Resamples x true class x predicted class."""
    cells = labels * classes + predicted
    return np.array([np.bincount(cells, row, classes**2) for row in weights]).reshape(-1, classes, classes)


def label_metrics(matrix: np.ndarray) -> Values:
    """Precision, recall and F1 are means over the classes that occur or are predicted, as in scikit-learn."""
    hits, actual, claimed = np.einsum("rcc->rc", matrix), matrix.sum(2), matrix.sum(1)
    total = actual.sum(1)
    occurs = np.where(actual + claimed > 0, 1, np.nan)
    accuracy, chance = hits.sum(1) / total, (actual * claimed).sum(1) / total**2
    return {
        "accuracy": accuracy,
        "balanced_accuracy": _macro(_ratio(hits, actual)),
        "precision": _macro(_ratio(hits, claimed, 0) * occurs),
        "recall": _macro(_ratio(hits, actual, 0) * occurs),
        "macro_f1": _macro(_ratio(2 * hits, actual + claimed)),
        "kappa": _ratio(accuracy - chance, 1 - chance),
        "class_sensitivity": _ratio(hits, actual),
        "class_specificity": 1 - _ratio(claimed - hits, total[:, None] - actual),
    }


def ranking_metrics(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Values:
    """AUC, average precision, and specificity at the highest threshold that finds 95% of the positives."""
    order = np.argsort(-scores, kind="stable")
    false = np.cumsum(np.pad(weights[:, order[~positive[order]]], [(0, 0), (1, 0)]), axis=1, dtype=np.float64)
    # Only the thresholds at which a positive is found matter.
    found, missed = -scores[order[positive[order]]], -scores[order[~positive[order]]]
    steps = weights[:, order[positive[order]]].astype(np.float64)
    true = np.cumsum(steps, axis=1)[:, np.searchsorted(found, found, "right") - 1]
    above, reached = (false[:, np.searchsorted(missed, found, side)] for side in ("left", "right"))  # type: ignore[call-overload]
    positives, negatives = steps.sum(1), false[:, -1]
    enough = true >= SCREENING_SENSITIVITY * positives[:, None] - 1e-9
    alarms = np.where(enough, reached, np.inf).min(1, initial=np.inf)
    return {
        "auc": 1 - _ratio((steps * (above + reached) / 2).sum(1), positives * negatives),
        "average_precision": _ratio((steps * _ratio(true, true + reached, 0)).sum(1), positives),
        "specificity": 1 - _ratio(alarms, negatives * (positives > 0)),
    }


def calibration_bins(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """By the confidence of the likeliest class: each bin's images, summed confidence and hits."""
    confidence = probabilities.max(1)
    bins = np.eye(CALIBRATION_BINS)[np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)]
    return [
        weights @ (bins * values[:, None])
        for values in (np.ones(len(labels)), confidence, probabilities.argmax(1) == labels)
    ]


def measure(
    labels: np.ndarray,
    probabilities: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray | None = None,
    malignant: Sequence[int] = (),
) -> Values:
    """Keys that start with `class_` have a column for each class."""
    weights = np.ones((1, len(labels))) if weights is None else weights
    classes, total = probabilities.shape[1], weights.sum(1, dtype=float)
    values = label_metrics(confusion(labels, predicted, classes, weights))
    rankings = [ranking_metrics(labels == index, probabilities[:, index], weights) for index in range(classes)]
    for name in ("auc", "average_precision"):
        values[f"class_{name}"] = np.column_stack([ranking[name] for ranking in rankings])
        values[name] = _macro(values[f"class_{name}"])
    _, confidence, hits = calibration_bins(labels, probabilities, weights)
    values["ece"] = np.abs(confidence - hits).sum(1) / total
    values["log_loss"] = weights @ -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], 1e-15)) / total
    if 0 < len(malignant) < classes:
        screening = ranking_metrics(np.isin(labels, malignant), probabilities[:, malignant].sum(1), weights)
        values["specificity_at_95_sensitivity"] = screening["specificity"]
    return values


def overall(values: Values) -> dict[str, float]:
    """The first weighting's figures that are not per class, headline first."""
    names = [*HEADLINE, *(name for name in values if name not in HEADLINE and not name.startswith("class_"))]
    return {name: float(values[name][0]) for name in names}
