"""The calibration error, and `measure`, which gives every metric. Shapes and weights are as in `dermai.scores`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dermai.scores import Values, confusion, label_metrics, macro_mean, ranking_metrics, ratio

HEADLINE = ("accuracy", "balanced_accuracy", "precision", "recall", "macro_f1", "auc", "kappa")
PER_CLASS = ("sensitivity", "specificity", "average_precision", "auc")
CALIBRATION_BINS = 15


class CalibrationBins(NamedTuple):
    """Sums over the images whose likeliest class has about the same probability. Each is resamples x bins."""

    images: np.ndarray
    confidence: np.ndarray
    hits: np.ndarray

    @property
    def error(self) -> np.ndarray:
        """The expected calibration error (Guo et al. 2017): the mean gap between confidence and accuracy."""
        return np.abs(self.confidence - self.hits).sum(-1) / self.images.sum(-1)


def calibration_bins(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> CalibrationBins:
    confidence = probabilities.max(1)
    bin_numbers = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    in_bin = np.eye(CALIBRATION_BINS)[bin_numbers]  # images x bins
    is_right = probabilities.argmax(1) == labels
    return CalibrationBins(
        images=weights @ in_bin,
        confidence=weights @ (in_bin * confidence[:, None]),
        hits=weights @ (in_bin * is_right[:, None]),
    )


def measure(
    labels: np.ndarray,
    probabilities: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray | None = None,
    malignant: Sequence[int] = (),
) -> Values:
    """`probabilities` is images x classes. Keys that start with `class_` have a column for each class."""
    weights = np.ones((1, len(labels))) if weights is None else weights
    classes = probabilities.shape[1]
    values = label_metrics(confusion(labels, predicted, classes, weights))
    rankings = [ranking_metrics(labels == index, probabilities[:, index], weights) for index in range(classes)]
    for name in ("auc", "average_precision"):
        values[f"class_{name}"] = np.column_stack([ranking[name] for ranking in rankings])
        values[name] = macro_mean(values[f"class_{name}"])
    errors = calibration_bins(labels, probabilities, weights).error
    if len(errors) > 1:
        # Resampling adds noise to every bin, and a sum of absolute gaps only grows with noise. Taking that bias out
        # leaves the spread, around the value itself.
        errors[1:] = np.maximum(errors[1:] - np.median(errors[1:]) + errors[0], 0)
    values["ece"] = errors
    on_truth = probabilities[np.arange(len(labels)), labels]
    values["log_loss"] = weights @ -np.log(np.maximum(on_truth, 1e-15)) / weights.sum(1, dtype=float)
    if 0 < len(malignant) < classes:
        screening = ranking_metrics(np.isin(labels, malignant), probabilities[:, malignant].sum(1), weights)
        values["specificity_at_95_sensitivity"] = screening["specificity"]
    return values


def set_metrics(labels: np.ndarray, is_kept: np.ndarray, weights: np.ndarray) -> Values:
    """How often a class stays in its cases' sets, and how large those are. `is_kept` is images x classes."""
    is_class = np.eye(is_kept.shape[1])[labels]
    cases = weights @ is_class
    return {
        "class_coverage": ratio(weights @ (is_class * is_kept), cases),
        "class_set_size": ratio(weights @ (is_class * is_kept.sum(1, keepdims=True)), cases),
    }


def overall(values: Values) -> dict[str, float]:
    """The first weighting's figures that are not per class, headline first."""
    names = [*HEADLINE, *(name for name in values if name not in HEADLINE and not name.startswith("class_"))]
    return {name: float(values[name][0]) for name in names}
