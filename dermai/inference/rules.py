"""The table of ensemble rules. A new rule is a function and a row of `RULES`.

`members` holds the members' probabilities, images x members x classes. A rule gives images x classes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dermai.errors import InputError
from dermai.inference.decision import log, softmax

ATTENTION_PENALTY = 1.0

Parameters = Mapping[str, Any]
"""What a rule has learned, in the types that JSON holds."""
Function = Callable[[Parameters, np.ndarray], np.ndarray]


def equal_shares(parameters: Parameters, members: np.ndarray) -> np.ndarray:
    return np.ones(members.shape[:2])


def fixed_shares(parameters: Parameters, members: np.ndarray) -> np.ndarray:
    return np.broadcast_to(parameters["weights"], members.shape[:2])


def paper_attention_shares(parameters: Parameters, members: np.ndarray) -> np.ndarray:
    """The paper's equation 3: the mean of a softmax, which is the same for every member."""
    return members.mean(-1)


def attention_shares(parameters: Parameters, members: np.ndarray) -> np.ndarray:
    return softmax(_attention_inputs(members) @ np.array(parameters["kernel"]) + parameters["bias"])


def _attention_inputs(members: np.ndarray) -> np.ndarray:
    """What every member says, and its entropy."""
    return np.hstack([members.reshape(len(members), -1), -(members * log(members)).sum(-1)])


def fit_attention(members: np.ndarray, labels: np.ndarray) -> Parameters:
    """A softmax gate over the members, fitted by the likelihood of the mixture."""
    from scipy.optimize import minimize  # predicting does without SciPy

    inputs = np.hstack([_attention_inputs(members), np.ones((len(members), 1))])
    shape = inputs.shape[1], members.shape[1]
    on_truth = members[np.arange(len(labels)), :, labels] + 1e-9  # images x members

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        shares = softmax(inputs @ flat.reshape(shape))
        likelihood = (shares * on_truth).sum(1, keepdims=True)
        gradient = inputs.T @ (shares - shares * on_truth / likelihood)
        value = -np.log(likelihood).sum() + ATTENTION_PENALTY * flat @ flat
        return value / len(labels), (gradient.ravel() + 2 * ATTENTION_PENALTY * flat) / len(labels)

    fitted = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B").x.reshape(shape)
    return {"kernel": fitted[:-1].tolist(), "bias": fitted[-1].tolist()}


def stack(parameters: Parameters, members: np.ndarray) -> np.ndarray:
    return softmax(_stack_inputs(members) @ np.array(parameters["kernel"]) + parameters["bias"])


def _stack_inputs(members: np.ndarray) -> np.ndarray:
    logs = log(members)
    return (logs - logs.mean(-1, keepdims=True)).reshape(len(members), -1) / 4


def fit_stack(members: np.ndarray, labels: np.ndarray) -> Parameters:
    from sklearn.linear_model import LogisticRegression  # predicting does without scikit-learn

    inputs = _stack_inputs(members)
    regression = LogisticRegression(C=0.3, max_iter=1000).fit(inputs, labels)
    present = regression.classes_
    kernel = np.zeros((inputs.shape[1], members.shape[2]))
    bias = np.full(members.shape[2], -10.0)  # a class with no example is all but never chosen
    bias[present] = 0
    fitted = present[1:] if len(present) == 2 else present  # two classes get one row of coefficients
    kernel[:, fitted] = regression.coef_.T
    bias[fitted] = regression.intercept_
    return {"kernel": kernel.tolist(), "bias": bias.tolist()}


@dataclass(frozen=True)
class Rule:
    shares: Function = equal_shares
    """Each member's say in each image, images x members. Heat maps are mixed by it too."""
    probabilities: Function | None = None
    """For a rule that is not a mean weighted by `shares`."""
    fit: Callable[[np.ndarray, np.ndarray], Parameters] = lambda members, labels: {}
    searched: bool = False
    """Whether Optuna finds its `weights`, instead of `fit`."""
    family: str = "ebdl"

    def logits(self, parameters: Parameters, members: np.ndarray) -> np.ndarray:
        """Before calibration, and shaped like those of a network with one fold: images x 1 x classes."""
        if self.probabilities:
            return log(self.probabilities(parameters, members))[:, None]
        total = np.einsum("nm,nmc->nc", self.shares(parameters, members), members)
        return log(total / total.sum(1, keepdims=True))[:, None]


RULES = {
    "voting": Rule(),
    "weighted": Rule(shares=fixed_shares, searched=True),
    "stack": Rule(probabilities=stack, fit=fit_stack),
    "attention": Rule(shares=attention_shares, fit=fit_attention, family="aeebdl"),
    "paper_attention": Rule(shares=paper_attention_shares, family="aeebdl"),
}


def find_rule(name: str, where: str = "The model's rule") -> Rule:
    if name not in RULES:
        raise InputError(f"{where}: {name!r} is not one of {', '.join(RULES)}.")
    return RULES[name]
