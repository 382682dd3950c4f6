"""How unlike the training images a picture is, from its pooled features.

The measure is the log Mahalanobis distance under a principal-component model. It is scaled so that a typical
image scores 0 and one in two hundred scores above 1, which is where a picture is flagged.
"""

from collections.abc import Mapping

import numpy as np

FALSE_ALARMS = 0.005


def log_distance(model: Mapping[str, np.ndarray], pooled: np.ndarray) -> np.ndarray:
    """`pooled` is images x features. What lies off the principal axes counts with one shared deviation, `rest`."""
    standardised = (pooled - model["mean"]) / model["scale"]
    along = standardised @ model["axes"]
    across = np.maximum((standardised**2).sum(1) - (along**2).sum(1), 0)
    return np.log(((along / model["deviations"]) ** 2).sum(1) + across / model["rest"] ** 2 + 1e-9)


def novelty(model: Mapping[str, np.ndarray], pooled: np.ndarray) -> np.ndarray:
    typical, rare = model["range"]
    return (log_distance(model, pooled) - typical) / (rare - typical + 1e-6)
