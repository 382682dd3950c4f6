"""Loads the weights of a saved ONNX trunk back into Keras, for `weights: models:/...`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from dermai.errors import InputError
from dermai.networks.framework import layers
from dermai.networks.onnx_graph import to_onnx


def first_weights(path: Path) -> str:
    """The `weights` that the saved trunk's line started from."""
    with np.load(path) as parent:
        return str(parent["origin"])


def load_saved_trunk(trunk: Any, path: Path) -> None:
    """The export moves and scales each weight, but mixes none. So three exports of marked weights show the way back."""
    with np.load(path) as parent:
        saved = _constants(parent["trunk"].tobytes())
    learned = [layer for layer in trunk.layers if not isinstance(layer, layers.Normalization)]
    variables = [variable for layer in learned for variable in layer.weights]

    def export_with(mark: Callable[[int, int], np.ndarray]) -> list[np.ndarray]:
        for number, variable in enumerate(variables):
            variable.assign(mark(number, int(np.prod(variable.shape))).astype(np.float32).reshape(variable.shape))
        return _constants(to_onnx(trunk))

    scales = export_with(lambda number, size: np.ones(size))
    numbers = export_with(lambda number, size: np.full(size, number + 2))
    places = export_with(lambda number, size: np.arange(size))
    if [item.shape for item in saved] != [item.shape for item in scales]:
        raise InputError("The model that `weights` names has other layers than this DermAI builds for that row.")
    for values, scale, number, place in zip(saved, scales, numbers, places, strict=True):
        if np.array_equal(scale, number):  # a shape, or another constant that is no weight
            continue
        variable = variables[round(number.flat[0] / scale.flat[0]) - 2]
        restored = np.empty(values.size, np.float32)
        restored[np.round(place / scale).astype(int)] = values / scale
        variable.assign(restored.reshape(variable.shape))


def _constants(content: bytes) -> list[np.ndarray]:
    return [numpy_helper.to_array(item) for item in onnx.load_from_string(content).graph.initializer]
