"""The bootstrap over lesions. Photos of one lesion are not independent, so they are drawn together."""

import warnings

import numpy as np
import pandas as pd

from dermai.scores import Values

FEW_LESIONS = 30
Z = 1.96


def lesion_weights(groups: np.ndarray, resamples: int) -> np.ndarray:
    """How often each image is drawn. Row 0 is the data as it is. Models share the rows, so differences are paired."""
    group_of, names = pd.factorize(groups)
    random = np.random.default_rng(0)
    weights = np.ones((resamples + 1, len(groups)), np.float32)
    for row in weights[1:]:
        row[:] = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))[group_of]
    return weights


def estimate(values: np.ndarray, level: float = 0.95) -> dict[str, float]:
    """A metric's value and percentile interval, from its values under `lesion_weights`."""
    with warnings.catch_warnings(action="ignore"):  # a metric that is undefined has no interval
        low, high = np.nanquantile(values[1:], [(1 - level) / 2, (1 + level) / 2])
    return {"value": float(values[0]), "low": float(low), "high": float(high)}


def estimate_share(values: np.ndarray, lesions: int) -> dict[str, float]:
    """As `estimate`, for a share of so many lesions, such as a sensitivity.

    Resampling a few cases, or cases that all agree, shows too little spread: eight of eight would read as certain.
    The interval is then widened to hold Wilson's.
    """
    result = estimate(values)
    share = result["value"]
    if lesions and np.isfinite(share) and (lesions < FEW_LESIONS or share in (0, 1)):
        centre = share + Z**2 / (2 * lesions)
        reach = Z * np.sqrt(share * (1 - share) / lesions + Z**2 / (4 * lesions**2))
        low, high = np.clip(np.array([centre - reach, centre + reach]) / (1 + Z**2 / lesions), 0, 1)
        result |= {"low": float(np.fmin(result["low"], low)), "high": float(np.fmax(result["high"], high))}
    return result


def estimate_class(values: Values, index: int, labels: np.ndarray, groups: np.ndarray) -> dict[str, dict[str, float]]:
    """Each score that `values` has by class, for one class. A share counts the groups that were resampled."""
    cases = len(set(groups[labels == index]))
    counted = {"sensitivity": cases, "coverage": cases, "specificity": len(set(groups[labels != index]))}
    by_class = {name.removeprefix("class_"): drawn for name, drawn in values.items() if name.startswith("class_")}
    return {name: estimate_share(drawn[:, index], counted.get(name, 0)) for name, drawn in by_class.items()}
