"""Fits the calibration, the decision weights and the conformal thresholds."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from dermai.config import Decision
from dermai.inference.decision import decide, softmax
from dermai.inference.saved import Calibration

MAX_CRITICAL_BOOST = 3.0  # past this a model is too weak, and the promotion gate should say so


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
    for index in critical:
        cases, base = probabilities[labels == index], weights[index]
        for boost in np.geomspace(1, MAX_CRITICAL_BOOST, 40):
            weights[index] = base * boost
            if not len(cases) or np.mean(decide(weights.tolist(), cases) == index) >= settings.critical_sensitivity:
                break
    return (weights / weights.min()).tolist()


def fit_set_thresholds(probabilities: np.ndarray, labels: np.ndarray, coverage: float) -> list[float]:
    """Class-conditional split conformal. A class with too few examples gets 0 and is never ruled out."""
    thresholds = []
    for index in range(probabilities.shape[1]):
        scores = np.sort(probabilities[labels == index, index])
        rank = int((1 - coverage) * (len(scores) + 1) + 1e-9)
        thresholds.append(float(scores[rank - 1]) if rank else 0.0)
    return thresholds
