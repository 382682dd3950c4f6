"""From a trunk's maps to one vector for each image."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dermai.networks.framework import keras, layers, ops

MAX_GRID = 5  # attention's map is stored for every image, so it is pooled to at most 5 x 5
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


def trunk_outputs(maps: Sequence[Any], attended: Any, moments: bool) -> dict[str, Any]:
    """What every trunk gives, from maps of batch x side x side x channels.

    `pooled` (batch x features) sums up all maps, and `cells` (batch x cells x channels) is what attention looks at.
    `attended` and each `map<N>` are the maps themselves, for heat maps.
    """
    stride = math.ceil(attended.shape[1] / MAX_GRID)
    grid = layers.AveragePooling2D(stride, padding="same")(attended)
    return {
        "pooled": pool(maps, moments),
        "cells": layers.Reshape((grid.shape[1] ** 2, grid.shape[3]))(grid),
        "attended": attended,
        **{f"map{index}": tensor for index, tensor in enumerate(maps)},
    }
