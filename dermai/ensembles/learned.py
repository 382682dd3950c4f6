"""Fits the stack and the attention over members."""

import numpy as np
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from dermai.ensembles.decision import softmax
from dermai.ensembles.rules import Parameters, attention_inputs, stack_inputs

ATTENTION_PENALTY = 1.0


def fit_stack(members: np.ndarray, labels: np.ndarray) -> Parameters:
    inputs = stack_inputs(members)
    regression = LogisticRegression(C=0.3, max_iter=1000).fit(inputs, labels)
    kernel, bias = np.zeros((inputs.shape[1], members.shape[2])), np.full(members.shape[2], -10.0)
    present = regression.classes_
    bias[present] = 0
    fitted = present[1:] if len(present) == 2 else present  # two classes get one row of coefficients
    kernel[:, fitted], bias[fitted] = regression.coef_.T, regression.intercept_
    return {"kernel": kernel.tolist(), "bias": bias.tolist()}


def fit_attention(members: np.ndarray, labels: np.ndarray) -> Parameters:
    """A softmax gate over the members, fitted by the likelihood of the mixture."""
    inputs = np.hstack([attention_inputs(members), np.ones((len(members), 1))])
    shape = inputs.shape[1], members.shape[1]
    on_truth = members[np.arange(len(labels)), :, labels] + 1e-9

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(inputs @ flat.reshape(shape))
        likelihood = (weights * on_truth).sum(1, keepdims=True)
        gradient = inputs.T @ (weights - weights * on_truth / likelihood)
        value = -np.log(likelihood).sum() + ATTENTION_PENALTY * flat @ flat
        return value / len(labels), (gradient.ravel() + 2 * ATTENTION_PENALTY * flat) / len(labels)

    fitted = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B").x.reshape(shape)
    return {"kernel": fitted[:-1].tolist(), "bias": fitted[-1].tolist()}
