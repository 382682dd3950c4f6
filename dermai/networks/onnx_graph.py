"""Writes a Keras functional model as ONNX, layer by layer.

Keras's own export traces through TensorFlow: it takes 20 s for a large backbone, and leaves EfficientNet's
scaling constants as unfed inputs. Walking the layers takes under a second, on any Keras back end.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from dermai.errors import InputError
from dermai.inference.saved import HALF_MARK
from dermai.networks.framework import keras
from dermai.networks.graph import IR_VERSION, OPSET, Graph, Value
from dermai.networks.pooling import FLOOR

_ACTIVATIONS = {"relu": "Relu", "gelu": "Gelu", "sigmoid": "Sigmoid", "tanh": "Tanh", "exponential": "Exp"}


def to_onnx(model: Any, half: bool = False) -> bytes:
    """Dicts name the inputs and outputs. A lone input is called `input`."""
    names = [tensor.name for tensor in model.inputs] if isinstance(model.input, dict) else ["input"]
    inputs = dict(zip(names, model.inputs, strict=True))
    graph = Graph()
    add_layers(graph, model, {id(tensor): Value(name) for name, tensor in inputs.items()})
    file = finish(graph, {name: tensor.shape[1:] for name, tensor in inputs.items()}, model.output)
    helper.set_model_props(file, {HALF_MARK: "yes"} if half else {})
    return bytes(file.SerializeToString())


def add_layers(graph: Graph, model: Any, values: dict[int, Value]) -> None:
    """`values` holds the graph's value for each of the model's inputs, by the tensor's id."""
    for layer in model.operations:
        if isinstance(layer, keras.layers.InputLayer):
            continue
        kind = type(layer).__name__
        if kind not in _CONVERTERS:
            raise InputError(f"The layer {layer.name} cannot be saved: networks/onnx_graph.py converts no {kind}.")
        inputs = [values[id(tensor)] for tensor in keras.tree.flatten(layer.input)]
        values[id(layer.output)] = _CONVERTERS[kind](graph, layer, *inputs)
    for name, tensor in model.output.items():
        graph.name(graph.last(values[id(tensor)]), name)


def finish(graph: Graph, input_shapes: dict[str, tuple[int, ...]], outputs: dict[str, Any]) -> Any:
    def describe(name: str, shape: tuple[int, ...]) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])

    fed = [describe(name, shape) for name, shape in input_shapes.items()]
    given = [describe(name, tensor.shape[1:]) for name, tensor in outputs.items()]
    whole = helper.make_graph(graph.nodes, "dermai", fed, given, graph.constants)
    return helper.make_model(whole, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _activate(graph: Graph, layer: Any, x: str) -> str:
    name = layer.activation.__name__
    if name == "linear":
        return x
    if name in ("silu", "swish"):
        return graph.add("Mul", x, graph.add("Sigmoid", x))
    if name not in _ACTIVATIONS:
        raise InputError(f"The layer {layer.name} cannot be saved: networks/onnx_graph.py converts no {name}.")
    return graph.add(_ACTIVATIONS[name], x)


def _window(layer: Any, kernel: Sequence[int], dilation: Sequence[int] = (1, 1)) -> dict[str, list[int]]:
    """ONNX's attributes for a sliding window. Keras puts the odd pixel of `same` padding at the end."""
    padding = np.zeros(2, int)  # in all, for the height and the width
    if layer.padding == "same":
        reach = (np.array(kernel) - 1) * dilation + 1
        covered = (np.array(layer.output.shape[1:3]) - 1) * layer.strides + reach
        padding = np.maximum(covered - layer.input.shape[1:3], 0)
    pads = [*(padding // 2).tolist(), *(padding - padding // 2).tolist()]
    return {"kernel_shape": list(kernel), "strides": list(layer.strides), "pads": pads}


def _convolution(graph: Graph, layer: Any, value: Value) -> Value:
    """Keras's kernels are height x width x in x out, and ONNX's are out x in x height x width."""
    kernels = layer.get_weights()
    bias = [kernels.pop()] if layer.use_bias else []
    x = graph.first(value)
    window = _window(layer, layer.kernel_size, layer.dilation_rate) | {"dilations": list(layer.dilation_rate)}
    if isinstance(layer, keras.layers.Conv2D):
        x = graph.add("Conv", x, kernels[0].transpose(3, 2, 0, 1), *bias, group=layer.groups, **window)
    else:
        height, width, channels, _ = kernels[0].shape
        depthwise = kernels[0].reshape(height, width, 1, -1).transpose(3, 2, 0, 1)
        if isinstance(layer, keras.layers.SeparableConv2D):
            x = graph.add("Conv", x, depthwise, group=channels, **window)
            x = graph.add("Conv", x, kernels[1].transpose(3, 2, 0, 1), *bias)
        else:
            x = graph.add("Conv", x, depthwise, *bias, group=channels, **window)
    return Value(_activate(graph, layer, x), True)


def _upsample(graph: Graph, layer: Any, value: Value) -> Value:
    mode = {"bilinear": "linear"}.get(layer.interpolation, layer.interpolation)
    scales = [1.0, 1.0, *map(float, layer.size)]
    return Value(graph.add("Resize", graph.first(value), "", scales, mode=mode), True)


def _batch_norm(graph: Graph, layer: Any, value: Value) -> Value:
    scale = layer.gamma if layer.scale else np.ones(layer.beta.shape)
    statistics = scale, layer.beta, layer.moving_mean, layer.moving_variance
    return Value(graph.add("BatchNormalization", graph.first(value), *statistics, epsilon=layer.epsilon), True)


def _scale_channels(graph: Graph, value: Value, scale: Any, offset: Any) -> Value:
    scale, offset = (np.asarray(item, "f4").reshape(-1, 1, 1) for item in (scale, offset))
    return Value(graph.add("Add", graph.add("Mul", graph.first(value), scale), offset), True)


def _rescale(graph: Graph, layer: Any, value: Value) -> Value:
    if len(layer.input.shape) == 4:
        return _scale_channels(graph, value, layer.scale, layer.offset)
    return Value(graph.add("Add", graph.add("Mul", value.name, float(layer.scale)), float(layer.offset)))


def _normalization(graph: Graph, layer: Any, value: Value) -> Value:
    mean, variance, _ = layer.get_weights()
    return _scale_channels(graph, value, variance**-0.5, -mean * variance**-0.5)


def _pool(operator: str) -> Callable[..., Value]:
    return lambda graph, layer, x: Value(graph.add(operator, graph.first(x), **_window(layer, layer.pool_size)), True)


def _pad(graph: Graph, layer: Any, value: Value) -> Value:
    (top, bottom), (left, right) = layer.padding
    return Value(graph.add("Pad", graph.first(value), [0, 0, top, left, 0, 0, bottom, right]), True)


def _crop(graph: Graph, layer: Any, value: Value) -> Value:
    margins = np.reshape(layer.cropping, (-1, 2))
    ends = np.array(layer.input.shape[1:-1]) - margins[:, 1]
    if len(margins) == 1:
        return Value(graph.add("Slice", value.name, margins[:, 0], ends, [1]))
    return Value(graph.add("Slice", graph.first(value), margins[:, 0], ends, [2, 3]), True)


def _aligned(graph: Graph, values: Sequence[Value]) -> tuple[list[str], bool]:
    channels_first = any(value.channels_first for value in values)
    return [graph.first(value) if channels_first else value.name for value in values], channels_first


def _elementwise(operator: str) -> Callable[..., Value]:
    def convert(graph: Graph, layer: Any, *values: Value) -> Value:
        names, channels_first = _aligned(graph, values)
        return Value(graph.add(operator, *names), channels_first)

    return convert


def _concatenate(graph: Graph, layer: Any, *values: Value) -> Value:
    names, channels_first = _aligned(graph, values)
    return Value(graph.add("Concat", *names, axis=1 if channels_first else -1), channels_first)


def _reshape(graph: Graph, layer: Any, value: Value) -> Value:
    shape = list(layer.target_shape)
    if len(shape) == 3 and shape[:2] == [1, 1]:  # squeeze-and-excitation: the same bytes in either order
        return Value(graph.add("Reshape", value.name, [0, shape[2], 1, 1]), True)
    return Value(graph.add("Reshape", graph.last(value), [0, *shape]))


def _affine(graph: Graph, x: str, kernel: np.ndarray, bias: np.ndarray) -> str:
    return graph.add("Add", graph.add("MatMul", x, kernel.reshape(-1, bias.size)), bias.ravel())


def _einsum_dense(graph: Graph, layer: Any, value: Value) -> Value:
    x = graph.add("Einsum", value.name, layer.kernel, equation=layer.equation)
    return Value(_activate(graph, layer, x if layer.bias is None else graph.add("Add", x, layer.bias)))


def _tokens(graph: Graph, layer: Any, value: Value) -> Value:
    patches = graph.add("Reshape", graph.last(value), [0, -1, layer.positions.shape[1]])
    return Value(graph.add("Add", graph.add("Pad", patches, [0, 1, 0, 0, 0, 0]), layer.positions))


def _self_attention(graph: Graph, layer: Any, value: Value, _: Value) -> Value:
    weights = layer.get_weights()
    heads, depth = weights[1].shape

    def project(index: int, order: list[int], scale: float = 1) -> str:
        x = _affine(graph, value.name, weights[index] * scale, weights[index + 1] * scale)
        return graph.add("Transpose", graph.add("Reshape", x, [0, 0, heads, depth]), perm=order)

    scores = graph.add("MatMul", project(0, [0, 2, 1, 3], depth**-0.5), project(2, [0, 2, 3, 1]))
    x = graph.add("MatMul", graph.add("Softmax", scores, axis=-1), project(4, [0, 2, 1, 3]))
    x = graph.add("Reshape", graph.add("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, heads * depth])
    return Value(_affine(graph, x, *weights[6:]))


def _moments(graph: Graph, layer: Any, value: Value) -> Value:
    def average(x: str) -> str:
        if value.channels_first:
            return graph.add("Transpose", graph.add("MatMul", x, layer.windows), perm=[0, 2, 1])
        return graph.add("MatMul", layer.windows.T, x)

    cells = graph.add("Reshape", value.name, [0, 0, -1] if value.channels_first else [0, len(layer.windows), -1])
    means, squares = average(cells), average(graph.add("Mul", cells, cells))
    variances = graph.add("Relu", graph.add("Sub", squares, graph.add("Mul", means, means)))
    deviations = graph.add("Sqrt", graph.add("Add", variances, FLOOR))
    return Value(
        graph.add("Flatten", graph.add("Concat", graph.add("Slice", means, [0], [1], [1]), deviations, axis=1))
    )


def _unit_length(graph: Graph, layer: Any, value: Value) -> Value:
    length = graph.add("Add", graph.add("ReduceL2", value.name, [-1]), 1e-9)
    return Value(graph.add("Div", value.name, length))


def _relu(graph: Graph, layer: Any, value: Value) -> Value:
    bounds = [] if layer.max_value is None else [0.0, float(layer.max_value)]
    return Value(graph.add("Clip" if bounds else "Relu", value.name, *bounds), value.channels_first)


_CONVERTERS: dict[str, Callable[..., Value]] = {
    "Activation": lambda graph, layer, x: Value(_activate(graph, layer, x.name), x.channels_first),
    "Add": _elementwise("Add"),
    "AveragePooling2D": _pool("AveragePool"),
    "BatchNormalization": _batch_norm,
    "Concatenate": _concatenate,
    "Conv2D": _convolution,
    "Cropping1D": _crop,
    "Cropping2D": _crop,
    "Dense": lambda graph, layer, x: Value(_activate(graph, layer, _affine(graph, x.name, *layer.get_weights()))),
    "DepthwiseConv2D": _convolution,
    "Dropout": lambda graph, layer, x: x,
    "Einsum": lambda graph, layer, *xs: Value(graph.add("Einsum", *(x.name for x in xs), equation=layer.subscripts)),
    "EinsumDense": _einsum_dense,
    "GaussianNoise": lambda graph, layer, x: x,
    "GlobalAveragePooling2D": lambda graph, layer, x: Value(
        graph.add("Flatten", graph.add("GlobalAveragePool", graph.first(x)))
    ),
    "LayerNormalization": lambda graph, layer, x: Value(
        graph.add("LayerNormalization", graph.last(x), layer.gamma, layer.beta, epsilon=layer.epsilon)
    ),
    "MaxPooling2D": _pool("MaxPool"),
    "Moments": _moments,
    "MultiHeadAttention": _self_attention,
    "Multiply": _elementwise("Mul"),
    "Normalization": _normalization,
    "ReLU": _relu,
    "Rescaling": _rescale,
    "Reshape": _reshape,
    "SeparableConv2D": _convolution,
    "Softmax": lambda graph, layer, x: Value(graph.add("Softmax", x.name, axis=-1)),
    "Tokens": _tokens,
    "UnitNormalization": _unit_length,
    "UpSampling2D": _upsample,
    "ZeroPadding2D": _pad,
}
