"""Turns a trunk's matrix products and convolutions into 8-bit integer arithmetic, in standard ONNX operators.

A few channels of a trained network are far larger than the rest, and would use up all 256 levels. So each channel is
first divided by a factor that the weights then make up for (SmoothQuant: Xiao et al., arXiv 2211.10438).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dermai.inference.runtime import Session
from dermai.inference.saved import INT8_MARK
from dermai.networks.graph import Graph
from dermai.parallel import map_images

WEIGHT_LEVELS = 63
"""Seven bits. Without VNNI, x86 adds pairs of products in 16 bits, which eight-bit weights would overflow."""
MIN_CHANNELS = 32  # narrower layers take little time, and the first sees the pixels themselves


@dataclass(frozen=True)
class Extent:
    """The lowest, highest and mean value of each channel of a tensor."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray


def quantise(content: bytes, pictures: np.ndarray) -> bytes:
    """`pictures` are model inputs that show how large each channel gets."""
    model = onnx.load_from_string(content)
    constants = {item.name: item for item in model.graph.initializer}
    layers_by_input: dict[str, list[Any]] = {}
    for node in model.graph.node:
        if _is_heavy(node, constants):
            layers_by_input.setdefault(node.input[0], []).append(node)
    extents = _measure(model, [layers[0] for layers in layers_by_input.values()], pictures)

    graph = Graph(prefix=f"{INT8_MARK}_")
    rounded: dict[str, tuple[str, np.ndarray]] = {}
    for node in model.graph.node:
        if not _is_heavy(node, constants):
            graph.nodes.append(node)
            continue
        name = node.input[0]
        if name not in rounded:
            kernels = [_kernel(layer, constants) for layer in layers_by_input[name]]
            factors = _smoothing(extents[name], kernels)
            rounded[name] = _round_input(graph, node, extents[name], factors), factors
        _add_layer(graph, node, _kernel(node, constants), *rounded[name], extents[name].mean)

    replaced = {layer.input[1] for layers in layers_by_input.values() for layer in layers}
    unused = replaced - {name for node in graph.nodes for name in node.input}
    kept = [item for name, item in constants.items() if name not in unused]
    whole = helper.make_graph(graph.nodes, "dermai", model.graph.input, model.graph.output, kept + graph.constants)
    result = helper.make_model(whole, opset_imports=model.opset_import, functions=model.functions)
    result.ir_version = model.ir_version
    helper.set_model_props(result, {item.key: item.value for item in model.metadata_props} | {INT8_MARK: "yes"})
    return bytes(result.SerializeToString())


def _is_heavy(node: Any, constants: dict[str, Any]) -> bool:
    if node.op_type not in ("MatMul", "Conv") or node.input[1] not in constants:
        return False
    shape = constants[node.input[1]].dims
    is_grouped = any(item.name == "group" and item.i > 1 for item in node.attribute)
    is_strided = any(item.name == "strides" and max(item.ints) > 1 for item in node.attribute)
    skips_pixels = is_strided and list(shape[2:]) == [1, 1]  # as a ResNet's shortcuts, which OpenVINO keeps in float
    return len(shape) in (2, 4) and min(shape[:2]) >= MIN_CHANNELS and not (is_grouped or skips_pixels)


def _kernel(node: Any, constants: dict[str, Any]) -> np.ndarray:
    """Outputs x inputs x positions, for a convolution and a matrix product alike."""
    values = numpy_helper.to_array(constants[node.input[1]])
    return values if node.op_type == "Conv" else values.T[:, :, None, None]


def _measure(model: Any, layers: Sequence[Any], pictures: np.ndarray) -> dict[str, Extent]:
    """The extent of each layer's input, over these pictures."""
    probes = [helper.make_node("Identity", node.input[:1], [f"probe{number}"]) for number, node in enumerate(layers)]
    outputs = [helper.make_tensor_value_info(probe.output[0], onnx.TensorProto.FLOAT, None) for probe in probes]
    graph = helper.make_graph(
        [*model.graph.node, *probes], "probed", model.graph.input, outputs, model.graph.initializer
    )
    probed = helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
    session = Session(probed.SerializeToString())

    def summarise(picture: np.ndarray) -> list[np.ndarray]:
        summaries = []
        for node, values in zip(layers, session.run(session.outputs, input=picture[None]).values(), strict=True):
            channels_last = np.moveaxis(values, 1, -1) if node.op_type == "Conv" else values
            rows = channels_last.reshape(-1, channels_last.shape[-1])
            summaries.append(np.stack([rows.min(0), rows.max(0), rows.mean(0)]))
        return summaries

    extents = {}
    for node, summaries in zip(layers, zip(*map_images(summarise, pictures), strict=True), strict=True):
        lows, highs, means = np.stack(summaries, axis=1)
        extents[node.input[0]] = Extent(lows.min(0), highs.max(0), means.mean(0))
    return extents


def _smoothing(extent: Extent, kernels: Sequence[np.ndarray]) -> np.ndarray:
    """Each input channel's divisor, which shares the rounding error evenly between the inputs and the weights."""
    reach = np.maximum(extent.high, -extent.low)
    weight = np.sqrt(sum(np.square(kernel).mean((0, 2, 3)) for kernel in kernels))
    # The floors cover a channel that these pictures never wake, and one that no weight reads.
    return np.sqrt(np.maximum(reach, 0.1 * reach.mean() + 1e-6) / np.maximum(weight, 0.01 * weight.mean() + 1e-9))


def _round_input(graph: Graph, node: Any, extent: Extent, factors: np.ndarray) -> str:
    low = min(0.0, float((extent.low / factors).min()))
    high = max(1e-6, float((extent.high / factors).max()))
    step = (high - low) / 255
    zero = np.uint8(round(-low / step))
    by_channel = factors[:, None, None] if node.op_type == "Conv" else factors
    smoothed = graph.add("Mul", node.input[0], 1 / by_channel)
    return graph.add("DequantizeLinear", graph.add("QuantizeLinear", smoothed, step, zero), step, zero)


def _add_layer(graph: Graph, node: Any, kernel: np.ndarray, x: str, factors: np.ndarray, mean: np.ndarray) -> None:
    """The layer with rounded weights, and a bias that cancels their error for the mean input."""
    smoothed = kernel * factors[:, None, None]
    steps = np.abs(smoothed).max((1, 2, 3)) / WEIGHT_LEVELS + 1e-12
    levels = np.round(smoothed / steps[:, None, None, None])
    correction = (smoothed - levels * steps[:, None, None, None]).sum((2, 3)) @ (mean / factors)
    zeros = np.zeros(len(steps), np.int8)
    if node.op_type == "Conv":
        weights = graph.add("DequantizeLinear", levels.astype(np.int8), steps, zeros, axis=0)
        correction = correction[:, None, None]
    else:
        weights = graph.add("DequantizeLinear", levels[:, :, 0, 0].T.astype(np.int8), steps, zeros, axis=1)
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    product = graph.add(node.op_type, x, weights, *node.input[2:], **attributes)
    graph.name(graph.add("Add", product, correction), node.output[0])
