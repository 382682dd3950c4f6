"""Stores the large float constants of an int8 model in fewer bits. A runtime restores them once, as it loads the file.

The trunk's own rounding is far coarser, so this changes no answer to speak of.
"""

from collections.abc import Collection

import numpy as np
from onnx import TensorProto, numpy_helper

from dermai.networks.graph import Graph

LARGE = 50_000
MEDIUM = 256
HALF_RANGE = (1e-3, 6e4)  # half precision keeps three digits between these, with room for the smaller values


def shrink_constants(graph: Graph, in_half: Collection[str], in_bytes: Collection[str]) -> None:
    """Large constants among `in_bytes` get 8 bits. Other constants among either get 16."""
    restoring = Graph(prefix="stored_")
    for constant in graph.constants:
        values = numpy_helper.to_array(constant)
        is_chosen = values.dtype == np.float32 and (constant.name in in_half or constant.name in in_bytes)
        if is_chosen and constant.name in in_bytes and values.size >= LARGE and values.ndim > 1:
            restoring.name(_from_bytes(restoring, values), constant.name)
        elif is_chosen and values.size >= MEDIUM and HALF_RANGE[0] < np.abs(values).max() < HALF_RANGE[1]:
            restoring.name(restoring.add("Cast", values.astype(np.float16), to=TensorProto.FLOAT), constant.name)
        else:
            restoring.constants.append(constant)
    graph.nodes = restoring.nodes + graph.nodes
    graph.constants = restoring.constants


def _from_bytes(graph: Graph, values: np.ndarray) -> str:
    """Each row and each column has a scale of its own, since their sizes differ a hundredfold."""
    rows = np.sqrt(np.mean(values**2, -1, keepdims=True)) + 1e-20
    columns = np.abs(values / rows).max(0, keepdims=True) / 127 + 1e-20
    levels = graph.add("Cast", np.round(values / rows / columns).astype(np.int8), to=TensorProto.FLOAT)
    return graph.add("Mul", graph.add("Mul", levels, columns), rows)
