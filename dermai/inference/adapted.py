"""An adapted model's probabilities, from its parent's and from the picture's embedding.

For the local classes, logits = parent_weight x the parent's log scores + head_weight x the local head + bias. The
classes that the local images lack keep the parent's probability, with its odds scaled by `unchecked_weight`.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from dermai.inference.decision import log, softmax
from dermai.inference.saved import SavedModel

Head = Mapping[str, np.ndarray]
"""Kernel ridge regression on the local images: `mean`, `scale`, `axes`, `landmarks` and `coefficients`."""


def parent_scores(probabilities: np.ndarray, weights: Sequence[float], covers: np.ndarray) -> np.ndarray:
    """Images x local classes: centred logs whose largest is the parent's own choice among these classes."""
    best_weighted = ((probabilities * weights)[:, :, None] * covers).max(1)
    is_covered = covers.any(0)
    logs = log(best_weighted / (best_weighted.sum(1, keepdims=True) + 1e-30))
    return np.where(is_covered, logs - logs[:, is_covered].sum(1, keepdims=True) / max(is_covered.sum(), 1), 0)


def unit_rows(values: np.ndarray) -> np.ndarray:
    return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-9)


def head_inputs(head: Head, embeddings: np.ndarray) -> np.ndarray:
    return unit_rows((embeddings - head["mean"]) / head["scale"]) @ head["axes"]


def gaussian_kernel(first: np.ndarray, second: np.ndarray, sharpness: float = 1.0) -> np.ndarray:
    """For rows of length 1, whose squared distance is twice one minus their product."""
    return np.exp(sharpness * (first @ second.T - 1))


def adapted_probabilities(
    model: SavedModel, parent: np.ndarray, head: Head | None, embeddings: np.ndarray
) -> np.ndarray:
    """`parent` holds the parent's probabilities, images x its classes."""
    if not (model.parent and model.adaptation):  # only the operating point was set anew
        return parent
    adaptation = model.adaptation
    scores = parent_scores(parent, model.parent.decision_weights, np.array(adaptation.covers))
    logits = adaptation.parent_weight * scores + adaptation.bias
    if head:
        kernel = gaussian_kernel(head_inputs(head, embeddings), head["landmarks"])
        logits = logits + adaptation.head_weight * kernel @ head["coefficients"]
    unchecked = parent[:, [model.parent.classes.index(name) for name in adaptation.unchecked]]
    return with_unchecked(softmax(logits), unchecked, adaptation.unchecked_weight)


def with_unchecked(local: np.ndarray, unchecked: np.ndarray, weight: float) -> np.ndarray:
    """Probabilities among the local classes, joined with the parent's for the other classes."""
    checked_share = np.maximum(1 - unchecked.sum(1, keepdims=True), 1e-9)
    joined = np.hstack([local * checked_share, unchecked * weight])
    return joined / joined.sum(1, keepdims=True)
