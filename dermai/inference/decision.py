"""From a model's raw output to probabilities, a label and a set. Applying them needs NumPy alone."""

from collections.abc import Sequence

import numpy as np

from dermai.inference.saved import Calibration


def softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities + 1e-6)


def calibrate(calibration: Calibration, logits: np.ndarray) -> np.ndarray:
    """Images x fold models x classes, to the mean of the fold models' probabilities."""
    return softmax(logits.astype(float) / calibration.temperature + calibration.bias).mean(1)


def decide(weights: Sequence[float], probabilities: np.ndarray) -> np.ndarray:
    return (probabilities * weights).argmax(-1)


def not_ruled_out(thresholds: Sequence[float], probabilities: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return (probabilities >= thresholds) | (np.arange(len(thresholds)) == predicted[..., None])
