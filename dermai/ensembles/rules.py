"""How ensembles combine their members' probabilities, an array of images x members x classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dermai.ensembles.decision import log, softmax

Parameters = Mapping[str, Any]


def stack_inputs(members: np.ndarray) -> np.ndarray:
    logs = log(members)
    return (logs - logs.mean(-1, keepdims=True)).reshape(len(members), -1) / 4


def attention_inputs(members: np.ndarray) -> np.ndarray:
    """What every member says, and how unsure it is."""
    return np.hstack([members.reshape(len(members), -1), -(members * log(members)).sum(-1)])


def member_weights(rule: str, parameters: Parameters, members: np.ndarray) -> np.ndarray:
    """Each member's say in each image. A stack has no such shares, so its members count alike."""
    if rule == "attention":
        return softmax(attention_inputs(members) @ np.array(parameters["kernel"]) + parameters["bias"])
    if rule == "paper_attention":  # equation 3: the mean of a softmax, which is the same for every member
        return members.mean(-1)
    return np.broadcast_to(parameters["weights"] if rule == "weighted" else 1.0, members.shape[:2])


def combine(rule: str, parameters: Parameters, members: np.ndarray) -> np.ndarray:
    """The ensemble's logits before calibration, shaped like those of a network with one fold."""
    if rule == "stack":
        probabilities = softmax(stack_inputs(members) @ np.array(parameters["kernel"]) + parameters["bias"])
    else:
        total = np.einsum("nm,nmc->nc", member_weights(rule, parameters, members), members)
        probabilities = total / total.sum(1, keepdims=True)
    return log(probabilities)[:, None]
