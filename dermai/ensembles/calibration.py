"""Fits the calibration, the decision weights and the conformal thresholds."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from dermai.config import Decision
from dermai.data.diagnoses import malignancy
from dermai.inference.decision import softmax
from dermai.inference.saved import Calibration
from dermai.scores import auc, confusion, label_metrics

ROUNDS = 5


def class_shares(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.maximum(np.bincount(labels, minlength=classes), 1) / len(labels)


def fit_calibration(logits: np.ndarray, labels: np.ndarray) -> Calibration:
    """A temperature, and a bias per class that undoes balancing and class weights."""
    targets = np.eye(logits.shape[1])[labels]

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = softmax(logits * parameters[0] + parameters[1:])
        error = probabilities - targets
        # A weak pull towards no change keeps the fit finite when a few images are told apart perfectly.
        change = 0.5 * (parameters - start)
        value = -np.log(probabilities[targets > 0] + 1e-300).sum() + change @ change
        return value / len(labels), (np.r_[(error * logits).sum(), error.sum(0)] + change) / len(labels)

    start = np.r_[1.0, np.zeros(logits.shape[1])]
    bounds = [(0.02, 20)] + [(None, None)] * logits.shape[1]
    fitted = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return Calibration(temperature=1 / fitted[0], bias=fitted[1:].tolist())


def fit_decision(
    probabilities: np.ndarray, labels: np.ndarray, settings: Decision, critical: Sequence[int]
) -> list[float]:
    """Favour rare classes, then raise each critical class just enough to reach its sensitivity."""
    weights = class_shares(labels, probabilities.shape[1]) ** -settings.prior_power
    for _ in range(ROUNDS if len(critical) > 1 else 1):  # raising one critical class takes cases from another
        for index in critical:
            weights[index] *= needed_boost(
                probabilities[labels == index] * weights, index, settings.critical_sensitivity
            )
    return (weights / weights.min()).tolist()


def needed_boost(scores: np.ndarray, index: int, sensitivity: float) -> float:
    """The factor on one class's score at which this share of its cases win. `scores` is those cases x classes."""
    # Counting one case more, as conformal prediction does, makes the share hold for new cases and not just for these.
    needed = min(len(scores), math.ceil(sensitivity * (len(scores) + 1) - 1e-9))
    if not needed:
        return 1.0
    shortfalls = np.delete(scores, index, axis=1).max(1) / np.maximum(scores[:, index], 1e-12)
    return max(1.0, float(np.sort(shortfalls)[needed - 1]) * (1 + 1e-6))


def fit_set_thresholds(
    probabilities: np.ndarray, labels: np.ndarray, settings: Decision, critical: Sequence[int]
) -> list[float]:
    """Class-conditional split conformal. A class with too few examples gets 0 and is never ruled out."""
    thresholds = []
    for index in range(probabilities.shape[1]):
        coverage = max(settings.coverage, settings.critical_coverage) if index in critical else settings.coverage
        scores = np.sort(probabilities[labels == index, index])
        rank = int((1 - coverage) * (len(scores) + 1) + 1e-9)
        thresholds.append(float(scores[rank - 1]) if rank else 0.0)
    return thresholds


def validation_scores(
    classes: Sequence[str], labels: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray
) -> dict[str, float]:
    """The held-out figures that a model carries, for the promotion gate and to judge outside results by."""
    values = label_metrics(confusion(labels, predicted, len(classes)))
    scores = {"images": len(labels)} | {name: values[name][0] for name in ("accuracy", "balanced_accuracy")}
    for index, name in enumerate(classes):
        scores[f"sensitivity_{name}"] = values["class_sensitivity"][0, index]
        scores[f"specificity_{name}"] = values["class_specificity"][0, index]
        scores[f"auc_{name}"] = auc(labels == index, probabilities[:, index])
    is_malignant = np.array([malignancy(name) == "malignant" for name in classes])
    two_way = label_metrics(confusion(is_malignant[labels].astype(int), is_malignant[predicted].astype(int), 2))
    scores["malignancy_sensitivity"] = two_way["class_sensitivity"][0, 1]
    scores["malignancy_specificity"] = two_way["class_specificity"][0, 1]
    scores["malignancy_auc"] = auc(is_malignant[labels], probabilities[:, is_malignant].sum(1))
    return {name: float(value) for name, value in scores.items() if np.isfinite(value)}
