"""An ONNX graph that is built node by node. It needs no Keras."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

OPSET = 20
IR_VERSION = 9


@dataclass(frozen=True)
class Value:
    name: str
    channels_first: bool = False
    """ONNX convolves with channels first. A map stays so until a layer needs Keras's order."""


class Graph:
    def __init__(self, prefix: str = "") -> None:
        """`prefix` keeps its names apart from those of a graph that it is joined to."""
        self._prefix = prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs are the names of earlier nodes, or arrays."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        output = f"{self._prefix}n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def name(self, value: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype not in (np.int8, np.uint8, np.float16, np.bool):
            array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        name = f"{self._prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def first(self, value: Value) -> str:
        return value.name if value.channels_first else self.add("Transpose", value.name, perm=[0, 3, 1, 2])

    def last(self, value: Value) -> str:
        return self.add("Transpose", value.name, perm=[0, 2, 3, 1]) if value.channels_first else value.name
