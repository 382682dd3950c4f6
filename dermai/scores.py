"""Scores of labels, and the order of models. Calibration, the report and promotion all take them from here.

Each score is computed for many weightings of the same images at once, which is what makes the bootstrap quick.
`weights` is resamples x images, and a score comes back with one value per resample, NaN where it is undefined.
"""

import warnings

import numpy as np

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


def rank_key(validation_balanced_accuracy: float, networks: int, name: str) -> tuple[float, int, str]:
    """Sorts the best model first. A tie goes to the one with fewer networks."""
    return -float(f"{validation_balanced_accuracy:.6g}"), networks, name  # to the digits that the leaderboard keeps
