"""Label-free projections of features onto their principal components."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from dermai.inference.novelty import FALSE_ALARMS, log_distance

NOVELTY_COMPONENTS = 128


@dataclass(frozen=True)
class Projection:
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        flat = features.reshape(-1, features.shape[-1]) @ self.kernel + self.bias
        return flat.reshape(*features.shape[:-1], len(self.bias))


def standardiser(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and scale. The floor keeps a channel that almost never fires from exploding."""
    deviation = features.std(0)
    return features.mean(0), np.maximum(deviation, 0.02 * np.median(deviation) + 1e-6)


def principal_axes(standardised: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading axes as columns, and the deviation along each."""
    count = min(count, *standardised.shape)
    # Without normalising between iterations, the lesser axes are rounding noise and differ with the number of cores.
    _, singular, axes = randomized_svd(standardised, count, n_iter=2, power_iteration_normalizer="QR", random_state=0)
    return axes.T, singular / np.sqrt(len(standardised)) + 1e-6


def fit_projection(features: np.ndarray, count: int) -> Projection:
    """One gain serves all components: whitening them cost 0.005 of validation AUC on HAM10000."""
    mean, scale = standardiser(features)
    axes, deviations = principal_axes((features - mean) / scale, count)
    kernel = (axes / np.sqrt(np.mean(deviations**2)) / scale[:, None]).astype(np.float32)
    return Projection(kernel, -mean @ kernel)


def shrink_nuisance(projection: Projection, changes: np.ndarray, features: np.ndarray) -> Projection:
    """Shrink the directions in which features change between two views of one picture.

    This is whitening by the covariance of the changes, taken halfway to the identity.
    """
    moved = (changes @ projection.kernel).astype(float)
    variances, axes = np.linalg.eigh(moved.T @ moved / len(moved))
    shrinking = axes / np.sqrt(np.maximum(variances, 0) + variances.mean() + 1e-12)
    shrinking = (shrinking / (projection(features) @ shrinking).std()).astype(np.float32)
    return Projection(projection.kernel @ shrinking, projection.bias @ shrinking)


def fit_novelty(pooled: np.ndarray, fitting: np.ndarray) -> dict[str, np.ndarray]:
    """The model behind `inference.novelty`. It is fitted on the rows in `fitting`, and scaled on the other lesions."""
    mean, scale = standardiser(pooled[fitting])
    standardised = (pooled - mean) / scale
    axes, deviations = principal_axes(standardised[fitting], min(NOVELTY_COMPONENTS, int(fitting.sum()) // 4 + 1))
    others = standardised[~fitting]
    rest = np.sqrt(np.mean((others - others @ axes @ axes.T) ** 2)) + 1e-3
    model = {"mean": mean, "scale": scale, "axes": axes, "deviations": np.maximum(deviations, rest), "rest": rest}
    distances = log_distance(model, pooled[~fitting])
    return model | {"range": np.quantile(distances, [0.5, 1 - FALSE_ALARMS], method="higher")}
