"""Scores of labels and of rankings. All other code takes them from here.

Each score is computed for many weightings of the same images at once, which is what makes the bootstrap quick.
`weights` is resamples x images, and a score comes back with one value per resample, NaN where it is undefined.
"""

import warnings

import numpy as np

SCREENING_SENSITIVITY = 0.95

Values = dict[str, np.ndarray]


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    result = np.full(np.broadcast(top, bottom).shape, float(otherwise))
    return np.divide(top, bottom, out=result, where=bottom != 0)


def macro_mean(values: np.ndarray) -> np.ndarray:
    """The mean over the classes, the last axis, for which a score is defined."""
    with warnings.catch_warnings(action="ignore"):  # a resample with no defined class is NaN
        return np.nanmean(values, -1)


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Resamples x true class x predicted class. Without weights there is one resample: the images as they are."""
    rows = np.ones((1, len(labels))) if weights is None else weights
    cells = labels * classes + predicted
    return np.array([np.bincount(cells, row, classes**2) for row in rows]).reshape(-1, classes, classes)


def label_metrics(matrix: np.ndarray) -> Values:
    """Scores of a `confusion`. Means over classes cover those that the data has, so recall is balanced accuracy."""
    hits = np.einsum("rcc->rc", matrix)  # resamples x classes, as the next two
    actual = matrix.sum(2)
    claimed = matrix.sum(1)
    total = actual.sum(1)
    present = np.where(actual > 0, 1, np.nan)
    accuracy = hits.sum(1) / total
    chance = (actual * claimed).sum(1) / total**2  # the accuracy of labels drawn at random in the claimed shares
    sensitivity = ratio(hits, actual)
    return {
        "accuracy": accuracy,
        "balanced_accuracy": macro_mean(sensitivity),
        "precision": macro_mean(ratio(hits, claimed, 0) * present),
        "recall": macro_mean(sensitivity),
        "macro_f1": macro_mean(ratio(2 * hits, actual + claimed) * present),
        "kappa": ratio(accuracy - chance, 1 - chance),
        "class_sensitivity": sensitivity,
        "class_specificity": 1 - ratio(claimed - hits, total[:, None] - actual),
    }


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


def auc(positive: np.ndarray, scores: np.ndarray) -> float:
    return float(ranking_metrics(positive, scores, np.ones((1, len(scores))))["auc"][0])
