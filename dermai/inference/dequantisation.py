"""Runs a quantised trunk in floating point, for processors without VNNI.

There, OpenVINO's 8-bit kernels are no faster, and some of its convolutions give wrong results. The weights keep their
rounded values and the inputs their limits, so only the rounding noise of the inputs is missing.
"""

import onnx
from onnx import helper, numpy_helper

from dermai.inference.saved import INT8_MARK


def dequantise(content: bytes) -> bytes:
    model = onnx.load_from_string(content)
    constants = {item.name: item for item in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        if not (node.output[0].startswith(INT8_MARK) and node.op_type.endswith("uantizeLinear")):
            nodes.append(node)
            continue
        values, step, zero = node.input
        steps = numpy_helper.to_array(constants[step])
        if values in constants:
            levels = numpy_helper.to_array(constants.pop(values))
            weights = levels * (steps if levels.ndim == 2 else steps[:, None, None, None])
            constants[node.output[0]] = numpy_helper.from_array(weights, node.output[0])
        elif node.op_type == "QuantizeLinear":
            offset = int(numpy_helper.to_array(constants[zero]))
            limits = {f"{step}_low": -offset * steps, f"{step}_high": (255 - offset) * steps}
            constants |= {name: numpy_helper.from_array(limit, name) for name, limit in limits.items()}
            nodes.append(helper.make_node("Clip", [values, *limits], node.output))
        else:
            nodes.append(helper.make_node("Identity", [values], node.output))
    model.graph.CopyFrom(
        helper.make_graph(nodes, "dermai", model.graph.input, model.graph.output, [*constants.values()])
    )
    return bytes(model.SerializeToString())
