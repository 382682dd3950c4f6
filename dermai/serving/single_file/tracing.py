"""Arrays that record what NumPy code does to them as ONNX nodes.

So the code that calibrates, combines and decides is written once, and a new ensemble rule exports by itself. All
numbers are float32, which holds a photo's coordinates exactly.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import TensorProto, helper, shape_inference

from dermai.errors import InputError
from dermai.networks.graph import OPSET, Graph

_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.matmul: "MatMul",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.exp: "Exp",
    np.log: "Log",
    np.sqrt: "Sqrt",
    np.tanh: "Tanh",
    np.floor: "Floor",
    np.ceil: "Ceil",
    np.rint: "Round",
    np.maximum: "Max",
    np.minimum: "Min",
    np.equal: "Equal",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
}
_LOGIC = {np.bitwise_and: "And", np.bitwise_or: "Or", np.invert: "Not"}
_LAST = 2**62


class Trace(Graph):
    """A graph that knows the type and the rank of each of its values."""

    def __init__(self) -> None:
        super().__init__()
        self.types: dict[str, Any] = {}
        self._known: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        """The saved file that a constant came from, if any."""

    def declare(self, name: str, kind: int, shape: Sequence[int | str]) -> Any:
        self.types[name] = helper.make_tensor_type_proto(kind, shape)
        return Traced(self, name)

    def apply(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """The operator's first output. Inputs are traced arrays or constants, in the types that the operator takes."""
        names = [item.name if isinstance(item, Traced) else self.constant(item) for item in inputs]
        self.add(operator, *names, **attributes)
        node = self.nodes[-1]
        node.output.extend(f"{node.output[0]}_{number}" for number in range(1, outputs))
        types = {name: self.types[name] for name in names}
        known = {name: self._known[name] for name in names if name in self._known}
        self.types |= shape_inference.infer_node_outputs(onnx.defs.get_schema(operator, OPSET), node, types, known)
        return Traced(self, node.output[0])

    def constant(self, value: Any) -> str:
        name = super().constant(value)
        tensor = self.constants[-1]
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if tensor.data_type == TensorProto.INT64:  # axes and shapes, which the inference of shapes reads
            self._known[name] = tensor
        return name

    def numbers(self, value: Any) -> Any:
        return value.cast(TensorProto.FLOAT) if isinstance(value, Traced) else np.asarray(value, np.float32)

    def integers(self, value: Any) -> Any:
        return value.cast(TensorProto.INT64) if isinstance(value, Traced) else np.asarray(value, np.int64)


class Traced(NDArrayOperatorsMixin):
    def __init__(self, trace: Trace, name: str) -> None:
        self.trace = trace
        self.name = name

    @property
    def shape(self) -> tuple[Any, ...]:
        """A length that depends on the photo is itself a traced number."""
        axes = self.trace.types[self.name].tensor_type.shape.dim
        return tuple(axis.dim_value or self.op("Shape")[number] + 0 for number, axis in enumerate(axes))

    @property
    def ndim(self) -> int:
        return len(self.trace.types[self.name].tensor_type.shape.dim)

    @property
    def T(self) -> Any:
        return self.op("Transpose")

    def __len__(self) -> int:
        return int(self.shape[0])

    def __bool__(self) -> bool:
        raise InputError("This model cannot be written as ONNX: its code branches on a picture's values.")

    def op(self, operator: str, *more: Any, **attributes: Any) -> Any:
        return self.trace.apply(operator, self, *more, **attributes)

    def cast(self, kind: int) -> Any:
        return self if self.trace.types[self.name].tensor_type.elem_type == kind else self.op("Cast", to=kind)

    def astype(self, kind: type) -> Any:
        return self > 0 if kind is bool else self.cast(TensorProto.FLOAT)

    def reshape(self, *shape: int) -> Any:
        return self.op("Reshape", list(shape))

    def transpose(self, *order: int) -> Any:
        return self.op("Transpose", perm=order)

    def _reduce(self, operator: str, axis: Any, keepdims: bool) -> Any:
        axes = np.arange(self.ndim) if axis is None else np.atleast_1d(axis)
        return self.astype(float).op(operator, axes, keepdims=keepdims)

    def sum(self, axis: Any = None, keepdims: bool = False) -> Any:
        return self._reduce("ReduceSum", axis, keepdims)

    def mean(self, axis: Any = None, keepdims: bool = False) -> Any:
        return self._reduce("ReduceMean", axis, keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> Any:
        return self._reduce("ReduceMax", axis, keepdims)

    def min(self, axis: Any = None, keepdims: bool = False) -> Any:
        return self._reduce("ReduceMin", axis, keepdims)

    def any(self, axis: Any = None) -> Any:
        return self.max(axis) > 0

    def argmax(self, axis: int = 0) -> Any:
        return self.astype(float).op("ArgMax", axis=axis, keepdims=False).astype(float)

    def __getitem__(self, key: Any) -> Any:
        """Each index applies to its own axis, so two lists pick rows and then columns, and not pairs."""
        keys = list(key) if isinstance(key, tuple) else [key]
        indexed = sum(item is not None and item is not Ellipsis for item in keys)
        result = self
        axis = 0
        for item in keys:
            rank = result.ndim
            if item is Ellipsis:
                axis += self.ndim - indexed
                continue
            if item is None:
                result = result.op("Unsqueeze", [axis])
            elif not isinstance(item, slice):
                result = result.op("Gather", self.trace.integers(item), axis=axis)
            elif any(bound is not None for bound in (item.start, item.stop, item.step)):
                start = self.trace.integers(0 if item.start is None else item.start)
                stop = self.trace.integers(_LAST if item.stop is None else item.stop)
                result = result.op("Slice", start[None], stop[None], [axis], [item.step or 1])
            axis += 1 + result.ndim - rank - (item is None)
        return result

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and function in _LOGIC:
            return self.trace.apply(_LOGIC[function], *inputs)
        if method == "__call__" and function in _OPERATORS:
            return self.trace.apply(_OPERATORS[function], *map(self.trace.numbers, inputs))
        raise _unknown(function)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            raise _unknown(function)
        return _FUNCTIONS[function](self.trace, *arguments, **options)


def _unknown(function: Any) -> InputError:
    return InputError(f"This model cannot be written as ONNX: single_file/tracing.py lacks numpy.{function.__name__}.")


def _concatenate(trace: Trace, arrays: Sequence[Any], axis: int = 0) -> Any:
    return trace.apply("Concat", *map(trace.numbers, arrays), axis=axis)


def _stack(trace: Trace, arrays: Sequence[Any], axis: int = 0) -> Any:
    return _concatenate(trace, [trace.apply("Unsqueeze", trace.numbers(item), [axis]) for item in arrays], axis)


def _norm(trace: Trace, values: Traced, axis: int, keepdims: bool = False) -> Any:
    return np.sqrt((values * values).sum(axis, keepdims))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.clip: lambda trace, values, low, high: np.minimum(np.maximum(values, low), high),
    np.concatenate: _concatenate,
    np.einsum: lambda trace, equation, *arrays: trace.apply("Einsum", *map(trace.numbers, arrays), equation=equation),
    np.hstack: lambda trace, arrays: _concatenate(trace, arrays, 1),
    np.linalg.norm: _norm,
    np.stack: _stack,
    np.where: lambda trace, condition, *choices: trace.apply("Where", condition, *map(trace.numbers, choices)),
}


def count_to(stop: Any) -> Any:
    """`numpy.arange`, for a length that may depend on the photo."""
    if isinstance(stop, Traced):
        return stop.trace.apply("Range", 0.0, stop, 1.0)
    return np.arange(stop, dtype=np.float32)
