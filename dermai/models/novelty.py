"""How unlike the training images a picture is, from its pooled features.

The measure is the log Mahalanobis distance under a principal-component model. It is scaled so that a typical
image scores 0 and one in two hundred scores above 1, which is where a picture is flagged.
"""

from collections.abc import Mapping

import numpy as np

COMPONENTS = 128
FALSE_ALARMS = 0.005


def fit_novelty(pooled: np.ndarray, fitting: np.ndarray) -> dict[str, np.ndarray]:
    """Fit on the rows in `fitting`, and set the scale on the others, which show other lesions."""
    from dermai.models.projection import principal_axes, standardiser  # scikit-learn is slow to import

    mean, scale = standardiser(pooled[fitting])
    standardised = (pooled - mean) / scale
    axes, deviations = principal_axes(standardised[fitting], min(COMPONENTS, int(fitting.sum()) // 4 + 1))
    others = standardised[~fitting]
    rest = np.sqrt(np.mean((others - others @ axes @ axes.T) ** 2)) + 1e-3
    model = {"mean": mean, "scale": scale, "axes": axes, "deviations": np.maximum(deviations, rest), "rest": rest}
    return model | {"range": np.quantile(_distance(model, pooled[~fitting]), [0.5, 1 - FALSE_ALARMS], method="higher")}


def _distance(model: Mapping[str, np.ndarray], pooled: np.ndarray) -> np.ndarray:
    standardised = (pooled - model["mean"]) / model["scale"]
    # A lone row stays out of BLAS, whose threads would spin on the cores that other images need.
    along = np.einsum("nd,dk->nk", standardised, model["axes"], optimize=len(pooled) > 1)
    across = np.maximum((standardised**2).sum(1) - (along**2).sum(1), 0)
    return np.log(((along / model["deviations"]) ** 2).sum(1) + across / model["rest"] ** 2 + 1e-9)


def novelty(model: Mapping[str, np.ndarray], pooled: np.ndarray) -> np.ndarray:
    typical, rare = model["range"]
    return (_distance(model, pooled) - typical) / (rare - typical + 1e-6)
