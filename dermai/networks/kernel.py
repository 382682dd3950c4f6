"""Kernel ridge regression, which gives a share of a frozen head's logits.

A picture's scores are a weighted sum of its similarities to the training images. The solution is exact, so it suits
sixty images as well as ten thousand. Far from all training images the scores fade to the class shares, where dense
layers would extrapolate: that is why it holds up better at other clinics.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from dermai.inference.adapted import gaussian_kernel, unit_rows

LOGIT_SCALE = 8.0  # from fitted indicators of 0 and 1 to about the size of logits; calibration does the rest
MOST_ROWS = 12_000
"""The cost grows with the cube of the rows. More are cut into shards, and the solutions averaged (Zhang 2013)."""
# With more rows, a narrower kernel and a stronger ridge do better. These are interpolated by the logarithm.
IMAGES = (600, 6000)
SHARPNESS = (1.0, 2.0)
RIDGE = (0.2, 0.7)


@dataclass(frozen=True)
class KernelModel:
    landmarks: np.ndarray
    """Training images x features, each of length 1."""
    sharpness: float
    coefficients: np.ndarray
    """Training images x fold models x classes. They are 0 for the images that a fold model held out."""
    bias: np.ndarray
    """Fold models x classes."""

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Images x fold models x classes."""
        blocks = np.array_split(unit_rows(features), math.ceil(len(features) / 1024))
        kernels = (gaussian_kernel(block, self.landmarks, self.sharpness) for block in blocks)
        return np.concatenate([np.tensordot(kernel, self.coefficients, 1) for kernel in kernels]) + self.bias


def fit_kernel(features: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int) -> KernelModel:
    """`weights` is rows x fold models, and 0 where a model must not learn from a row."""
    used = weights.any(1)
    landmarks = unit_rows(features[used])
    targets = LOGIT_SCALE * np.eye(classes, dtype=np.float32)[labels[used]]
    size = np.log(len(landmarks))
    sharpness, ridge = (float(np.interp(size, np.log(IMAGES), values)) for values in (SHARPNESS, RIDGE))
    coefficients = np.zeros((len(landmarks), weights.shape[1], classes), np.float32)
    bias = np.zeros((weights.shape[1], classes), np.float32)
    for fold, own_weights in enumerate(weights[used].T):
        rows = np.flatnonzero(own_weights)
        penalties = ridge * own_weights[rows].mean() / own_weights[rows]
        bias[fold] = np.average(targets, axis=0, weights=own_weights)
        shards = math.ceil(len(rows) / MOST_ROWS)
        for start in range(shards):
            shard = rows[start::shards]
            kernel = gaussian_kernel(landmarks[shard], landmarks[shard], sharpness)
            coefficients[shard, fold] = (
                solve_ridge(kernel, penalties[start::shards], targets[shard] - bias[fold]) / shards
            )
    return KernelModel(landmarks, sharpness, coefficients, bias)


def solve_ridge(kernel: np.ndarray, penalties: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The coefficients, rows x classes. A row's penalty is the ridge over its weight. `kernel` is overwritten."""
    kernel[np.diag_indices_from(kernel)] += penalties
    return cho_solve(cho_factor(kernel.T, overwrite_a=True, check_finite=False), targets, check_finite=False)
