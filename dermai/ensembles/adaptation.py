"""Fits a model to one clinic, from its parent's answers and embeddings for a few labelled images.

Logits here are balanced: they treat all local classes as equally common, so that the largest gives the best balanced
accuracy. `inference/adapted.py` applies the result.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from dermai.data.split import stratified_group_split
from dermai.inference.adapted import gaussian_kernel, unit_rows
from dermai.inference.decision import softmax
from dermai.networks.kernel import LOGIT_SCALE, solve_ridge
from dermai.networks.projection import principal_axes, standardiser

FOLDS = 5
COMPONENTS = 512
RIDGE = 0.3
# Each method's expected weights for the parent and the head, and how far the data may move those and the biases.
METHODS = {
    "unchanged": ((1.0, 0.0), (0.0, 0.0, 0.0)),
    "calibration": ((1.0, 0.0), (0.3, 0.0, 1.5)),
    "head": ((0.0, 1.0), (0.0, 0.5, 0.3)),
    "blend": ((0.7, 0.6), (0.25, 0.3, 0.7)),
}
PREFERRED = "blend"
CLEAR_GAIN = 2.0
"""Another method is taken only if its loss is lower by this many standard errors."""


@dataclass(frozen=True, kw_only=True)
class LocalData:
    parent_scores: np.ndarray
    """Images x local classes."""
    inputs: np.ndarray
    """Images x components of their embeddings."""
    labels: np.ndarray
    groups: np.ndarray

    def subset(self, rows: np.ndarray) -> "LocalData":
        return LocalData(**{name: values[rows] for name, values in vars(self).items()})

    @property
    def weights(self) -> np.ndarray:
        """Equal in sum for each class. Ten photos of one patient are not ten cases, so they share one case's weight."""
        photos = pd.Series(self.labels).groupby([self.groups, self.labels]).transform("size").to_numpy()
        cases = np.bincount(self.labels, 1 / photos)
        return cases[cases > 0].mean() / (photos * cases[self.labels])

    def folds(self) -> list[np.ndarray]:
        numbers = stratified_group_split(self.groups, self.labels, [1] * FOLDS, seed=0)
        return [numbers == fold for fold in np.unique(numbers)]


@dataclass(frozen=True, kw_only=True)
class LocalModel:
    method: str
    parent_weight: float
    head_weight: float
    bias: np.ndarray
    landmarks: np.ndarray
    coefficients: np.ndarray

    def logits(self, data: LocalData) -> np.ndarray:
        head = gaussian_kernel(data.inputs, self.landmarks) @ self.coefficients
        return self.parent_weight * data.parent_scores + self.head_weight * head + self.bias


def embedding_space(embeddings: np.ndarray) -> dict[str, np.ndarray]:
    """The label-free part of the local head: `mean`, `scale` and `axes`."""
    mean, scale = standardiser(embeddings)
    axes, _ = principal_axes(unit_rows((embeddings - mean) / scale), COMPONENTS)
    return {"mean": mean, "scale": scale, "axes": axes}


def fit_local(data: LocalData, methods: list[str]) -> LocalModel:
    """Each method is fitted on the head's out-of-fold scores, and the best by cross-validation is kept."""
    folds = data.folds()
    head = np.zeros_like(data.parent_scores)
    for held_out in folds:
        rest = data.subset(~held_out)
        head[held_out] = gaussian_kernel(data.inputs[held_out], rest.inputs) @ _fit_head(rest)
    scores = np.stack([data.parent_scores, head])

    losses = {}
    for method in methods:
        logits = np.zeros_like(head)
        for held_out in folds:
            weights, bias = _fit_weights(method, scores[:, ~held_out], data.subset(~held_out))
            logits[held_out] = np.tensordot(weights, scores[:, held_out], 1) + bias
        losses[method] = -np.log(softmax(logits)[np.arange(len(logits)), data.labels] + 1e-6) * data.weights
    method = min(losses, key=lambda name: losses[name].mean())
    if PREFERRED in losses:
        gains = pd.Series(losses[PREFERRED] - losses[method]).groupby(data.groups).sum()
        method = method if gains.mean() > CLEAR_GAIN * gains.sem() else PREFERRED

    (parent_weight, head_weight), bias = _fit_weights(method, scores, data)
    return LocalModel(
        method=method,
        parent_weight=float(parent_weight),
        head_weight=float(head_weight),
        bias=bias,
        landmarks=data.inputs,
        coefficients=_fit_head(data),
    )


def held_out_logits(data: LocalData, methods: list[str]) -> np.ndarray:
    """Each image's logits from a model that was chosen and fitted without its lesion."""
    logits = np.zeros_like(data.parent_scores)
    for held_out in data.folds():
        logits[held_out] = fit_local(data.subset(~held_out), methods).logits(data.subset(held_out))
    return logits


def _fit_head(data: LocalData) -> np.ndarray:
    classes = data.parent_scores.shape[1]
    targets = LOGIT_SCALE * (np.eye(classes)[data.labels] - 1 / classes)
    kernel = gaussian_kernel(data.inputs, data.inputs).astype(float)
    np.fill_diagonal(kernel, 1)  # past `COMPONENTS` images, the inputs are a little shorter than 1
    return solve_ridge(kernel, RIDGE / data.weights, targets)


def _fit_weights(method: str, scores: np.ndarray, data: LocalData) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest weights for `scores`, 2 x images x classes, and biases, under the method's Gaussian prior."""
    classes = scores.shape[2]
    centre, (*weight_spreads, bias_spread) = METHODS[method]
    expected = np.r_[centre, np.zeros(classes)]
    spreads = np.r_[weight_spreads, np.full(classes, bias_spread)]
    targets = np.eye(classes)[data.labels]
    weights = data.weights

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        """`steps` counts the prior's deviations from what it expects."""
        values = expected + spreads * steps
        probabilities = softmax(np.tensordot(values[:2], scores, 1) + values[2:])
        errors = (probabilities - targets) * weights[:, None]
        gradient = np.r_[(scores * errors).sum((1, 2)), errors.sum(0)]
        return -weights @ np.log(probabilities[targets > 0] + 1e-300) + steps @ steps / 2, spreads * gradient + steps

    values = expected + spreads * minimize(loss, np.zeros_like(expected), jac=True, method="L-BFGS-B").x
    return np.maximum(values[:2], 0), values[2:]
