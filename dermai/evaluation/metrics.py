"""Scores of probabilities, and `measure`, which gives every metric. Shapes and weights are as in `dermai.scores`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dermai.scores import Values, confusion, label_metrics, macro_mean, ratio

HEADLINE = ("accuracy", "balanced_accuracy", "precision", "recall", "macro_f1", "auc", "kappa")
PER_CLASS = ("sensitivity", "specificity", "average_precision", "auc")
SCREENING_SENSITIVITY = 0.95
CALIBRATION_BINS = 15


def ranking_metrics(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Values:
    """AUC, average precision, and specificity at the highest threshold that finds 95% of the positives.

    All three are sums over the thresholds at which a positive is found. With w the weight of that positive:

    - AUC is the chance that a positive outscores a negative, with ties counted half (Mann and Whitney). So 1 - AUC
      is the sum of w x (the negatives above it + half of those level with it), over positives x negatives.
    - Average precision is the sum of w x (the precision at its threshold), over positives.
    """
    order = np.argsort(-scores, kind="stable")
    positive_rows = order[positive[order]]
    negative_rows = order[~positive[order]]
    thresholds = -scores[positive_rows]  # negated, so that they ascend as `searchsorted` needs
    negative_scores = -scores[negative_rows]

    # Column k is the weight of the k highest negatives.
    top_negatives = np.cumsum(np.pad(weights[:, negative_rows], [(0, 0), (1, 0)]), axis=1, dtype=np.float64)
    # The next four are resamples x positives.
    own_weight = weights[:, positive_rows].astype(np.float64)
    true_positives = np.cumsum(own_weight, axis=1)[:, np.searchsorted(thresholds, thresholds, "right") - 1]
    negatives_above = top_negatives[:, np.searchsorted(negative_scores, thresholds, "left")]
    false_positives = top_negatives[:, np.searchsorted(negative_scores, thresholds, "right")]

    positives = own_weight.sum(1)
    negatives = top_negatives[:, -1]
    misordered_pairs = (own_weight * (negatives_above + false_positives) / 2).sum(1)
    precision = ratio(true_positives, true_positives + false_positives, 0)
    finds_enough = true_positives >= SCREENING_SENSITIVITY * positives[:, None] - 1e-9
    false_alarms = np.where(finds_enough, false_positives, np.inf).min(1, initial=np.inf)
    return {
        "auc": 1 - ratio(misordered_pairs, positives * negatives),
        "average_precision": ratio((own_weight * precision).sum(1), positives),
        "specificity": 1 - ratio(false_alarms, np.where(positives > 0, negatives, 0)),
    }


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
    values["ece"] = calibration_bins(labels, probabilities, weights).error
    on_truth = probabilities[np.arange(len(labels)), labels]
    values["log_loss"] = weights @ -np.log(np.maximum(on_truth, 1e-15)) / weights.sum(1, dtype=float)
    if 0 < len(malignant) < classes:
        screening = ranking_metrics(np.isin(labels, malignant), probabilities[:, malignant].sum(1), weights)
        values["specificity_at_95_sensitivity"] = screening["specificity"]
    return values


def overall(values: Values) -> dict[str, float]:
    """The first weighting's figures that are not per class, headline first."""
    names = [*HEADLINE, *(name for name in values if name not in HEADLINE and not name.startswith("class_"))]
    return {name: float(values[name][0]) for name in names}
