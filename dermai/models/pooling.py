"""From a trunk's maps to one vector for each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dermai.models.framework import keras, layers, ops

CENTRE = 0.15  # the deviation of the central window, as a share of the side
FLOOR = 1e-6  # keeps the root's slope finite where a channel is flat


class Moments(keras.Layer):
    """Each channel's mean under a central window, and its deviation there and over the whole map."""

    def build(self, shape: tuple[int, ...]) -> None:
        bell = np.exp(-0.5 * (((np.arange(shape[1]) + 0.5) / shape[1] - 0.5) / CENTRE) ** 2)
        windows = np.stack([np.outer(bell, bell).ravel(), np.ones(shape[1] ** 2)], axis=1)
        self.windows = (windows / windows.sum(0)).astype(np.float32)

    def call(self, values: Any) -> Any:
        cells = ops.reshape(values, (-1, len(self.windows), values.shape[-1]))
        means, squares = (ops.matmul(self.windows.T, power) for power in (cells, ops.square(cells)))
        deviations = ops.sqrt(ops.relu(squares - ops.square(means)) + FLOOR)
        return ops.concatenate([means[:, 0], deviations[:, 0], deviations[:, 1]], axis=-1)


def pool(maps: Sequence[Any], moments: bool) -> Any:
    """The plain means come first, where class activation looks for them."""
    pooled = [layers.GlobalAveragePooling2D()(tensor) for tensor in maps]
    if moments:  # in full precision, since a deviation is a small difference of large numbers
        pooled += [Moments(dtype="float32")(tensor) for tensor in maps if tensor.shape[1] > 1]
    return layers.Concatenate()(pooled) if len(pooled) > 1 else pooled[0]
