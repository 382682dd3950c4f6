"""From the heads' logits to a model's probabilities, flags and set.

`dermai export FILE.onnx` traces these functions, so they must not branch on a picture's values.
"""

from collections.abc import Callable, Mapping

import numpy as np

from dermai.inference.adapted import Head, adapted_probabilities
from dermai.inference.decision import calibrate, decide, not_ruled_out
from dermai.inference.rules import find_rule
from dermai.inference.saved import Locator, Part, SavedModel


def read_local_heads(model: SavedModel, locate: Locator) -> dict[str, Head]:
    """The heads that `dermai adapt` fitted, by their files' names."""
    names = [item.adaptation.head for item in model.lineage if item.adaptation]
    return {name: dict(np.load(locate(name))) for name in names if name}


def member_probabilities(
    model: SavedModel, logits_of: Callable[[Part], np.ndarray], folds: slice = slice(None)
) -> np.ndarray:
    """Images x networks x classes, each the mean of these fold models."""
    members = []
    for member, network in model.networks:
        by_fold = np.concatenate([logits_of(part) for part in network.parts], axis=1)
        members.append(calibrate(member.calibration, by_fold[:, folds]))
    return np.stack(members, axis=1)


def combine(
    model: SavedModel, members: np.ndarray, embed: Callable[[], np.ndarray], local_heads: Mapping[str, Head]
) -> np.ndarray:
    """From `member_probabilities` to the model's own, images x classes. Only an adapted model calls `embed`."""
    *adapted_models, trained = model.lineage
    probabilities = members[:, 0]
    if trained.rule:
        logits = find_rule(trained.rule).logits(trained.rule_parameters, members)
        probabilities = calibrate(trained.calibration, logits)
    for adapted in reversed(adapted_models):
        head = local_heads.get(adapted.adaptation.head or "") if adapted.adaptation else None
        probabilities = adapted_probabilities(adapted, probabilities, head, embed())
    return probabilities


def is_unfamiliar(model: SavedModel, novelty: np.ndarray, is_blank: np.ndarray) -> np.ndarray:
    limit = max((item.adaptation.novelty_limit for item in model.lineage if item.adaptation), default=1.0)
    return is_blank | ~(novelty <= limit)  # a novelty that is no number counts too


def label_and_set(
    model: SavedModel, probabilities: np.ndarray, is_flagged: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The label's number, and for each class whether it is not ruled out."""
    predicted = decide(model.decision_weights, probabilities)
    kept = not_ruled_out(model.set_thresholds, probabilities, predicted)
    if model.screening:  # the thresholds hold only for pictures like validation's
        kept = kept | is_flagged
    return predicted, kept
