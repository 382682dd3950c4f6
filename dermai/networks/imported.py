"""Makes a trunk of a finished ONNX network: the user's own, or one exported from timm.

The network is wrapped so that it takes what every trunk takes, and gives what every trunk gives.
"""

import math
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from filelock import FileLock
from onnx import compose, helper, version_converter

from dermai.catalogue import SCALINGS
from dermai.config import Backbone
from dermai.console import notice
from dermai.errors import InputError
from dermai.files import value_digest
from dermai.inference.runtime import TOLERANCE, Session, relative_gap
from dermai.inference.saved import HALF_MARK, is_intact, probe_input, store
from dermai.networks.framework import keras
from dermai.networks.graph import Graph, Value
from dermai.networks.onnx_graph import add_layers, finish
from dermai.networks.pooling import trunk_outputs
from dermai.workspace.paths import user_cache
from dermai.workspace.stamps import code_stamp, local_weights, weights_stamp

OLDEST_OPSET = 13
MAX_PREFIX_TOKENS = 8  # a class token and registers


def imported_trunk(settings: Backbone, half: bool) -> bytes:
    is_timm = settings.catalogue_row.family == "timm"
    path = _timm_file(settings) if is_timm else local_weights(settings)
    try:
        return _wrap(onnx.load(str(path)), settings, "none" if is_timm else settings.scaling, half)
    except InputError:
        raise
    except Exception as error:  # ONNX, protobuf and OpenVINO each have errors of their own
        raise InputError(f"{settings.architecture} cannot be run as a trunk: {error}") from error


def _timm_file(settings: Backbone) -> Path:
    """Exported once for all workspaces, so that later runs need no PyTorch."""
    recipe = settings.model_dump(include={"architecture", "revision", "input_size", "seed"})
    key = value_digest(recipe, weights_stamp(settings), code_stamp("networks.timm_export.export"))[:24]
    folder = user_cache("timm")
    with FileLock(folder / f".{key}.lock"):
        if kept := next(filter(is_intact, folder.glob(f"{key}-*.onnx")), None):
            return kept
        if not find_spec("timm"):
            raise InputError(f"{settings.architecture} needs DermAI's `timm` extra, as in `uv run --extra timm`.")
        notice(f"Exporting {settings.architecture} from timm.")
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            return folder / store(folder, f"{key}.onnx", _export_from_timm(settings, Path(temporary, "trunk.onnx")))


def _export_from_timm(settings: Backbone, path: Path) -> bytes:
    command = [sys.executable, "-m", "dermai.networks.timm_export", settings.model_dump_json(), str(path)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"timm could not export {settings.architecture} at {settings.input_size} px: {cause}")
    session = Session(path)
    probe = probe_input(settings.input_size).transpose(0, 3, 1, 2)
    (found,) = session.run(session.outputs[-1:], **{session.inputs[0]: probe}).values()
    if not (gap := relative_gap(found, np.load(f"{path}.npy"))) <= TOLERANCE:
        raise InputError(f"The export of {settings.architecture} does not compute what timm does (off by {gap:.1%}).")
    return path.read_bytes()


def _wrap(network: Any, settings: Backbone, scaling_name: str | None, half: bool) -> bytes:
    opset = next(item.version for item in network.opset_import if item.domain in ("", "ai.onnx"))
    if opset < OLDEST_OPSET:
        network = version_converter.convert_version(network, OLDEST_OPSET)
    network = compose.add_prefix(network, "imported_")
    image, channels_first = _image_input(network, settings)
    if scaling_name is None:
        scaling_name = "imagenet" if channels_first else "none"  # the habits of PyTorch and of Keras
        notice(f"{settings.architecture} is fed with `scaling: {scaling_name}`. If it expects another, set that key.")
    scaling = SCALINGS[scaling_name]

    graph = Graph()
    x = graph.add("Sub", "input", np.array(scaling.mean, float))
    x = graph.add("Div", x, np.array(scaling.deviation, float))
    if channels_first:
        x = graph.first(Value(x))
    graph.nodes.append(helper.make_node("Cast", [x], [image.name], to=image.type.tensor_type.elem_type))
    graph.nodes += network.graph.node
    graph.constants += network.graph.initializer

    maps = []
    for output, shape in zip(network.graph.output, _output_shapes(network, image), strict=True):
        maps += _as_maps(graph, graph.add("Cast", output.name, to=onnx.TensorProto.FLOAT), shape)
    inputs = [keras.Input((side, side, channels)) for _, side, channels in maps]
    grids = [tensor for tensor in inputs if tensor.shape[1] > 1] or inputs
    used = inputs if settings.depths == "all" else inputs[[*map(id, inputs)].index(id(grids[-1])) :]
    outputs = trunk_outputs(used, grids[-2:][0], settings.pooling == "moments")
    values = {id(tensor): value for tensor, (value, _, _) in zip(inputs, maps, strict=True)}
    add_layers(graph, keras.Model(inputs, outputs), values)

    trunk = finish(graph, {"input": (settings.input_size, settings.input_size, 3)}, outputs)
    trunk.ir_version = max(trunk.ir_version, network.ir_version)
    trunk.ClearField("opset_import")
    trunk.opset_import.extend(network.opset_import)
    trunk.functions.extend(network.functions)
    helper.set_model_props(trunk, {HALF_MARK: "yes"} if half else {})
    return bytes(trunk.SerializeToString())


def _image_input(network: Any, settings: Backbone) -> tuple[Any, bool]:
    """The network's one input, now fixed to one image of our size, and whether its channels come first."""
    constants = {item.name for item in network.graph.initializer}
    inputs = [item for item in network.graph.input if item.name not in constants]
    axes = inputs[0].type.tensor_type.shape.dim
    if len(inputs) != 1 or len(axes) != 4:
        raise InputError(f"{settings.architecture} must have one input: a batch of RGB images.")
    channels_first = axes[3].dim_value != 3
    size = settings.input_size
    wanted = (1, 3, size, size) if channels_first else (1, size, size, 3)
    if any(axis.dim_value not in (0, length) for axis, length in zip(axes, wanted, strict=True)):
        found = [axis.dim_value or "any" for axis in axes]
        raise InputError(f"{settings.architecture} takes {found}, not {list(wanted)}. Mend input_size in params.yaml.")
    for axis, length in zip(axes, wanted, strict=True):
        axis.dim_value = length
    return inputs[0], channels_first


def _output_shapes(network: Any, image: Any) -> list[tuple[int, ...]]:
    session = Session(network.SerializeToString())
    blank = np.zeros([axis.dim_value for axis in image.type.tensor_type.shape.dim])
    return [values.shape[1:] for values in session.run(session.outputs, **{session.inputs[0]: blank}).values()]


def _as_maps(graph: Graph, name: str, shape: tuple[int, ...]) -> list[tuple[Value, int, int]]:
    """An output as square maps, each with its side and its channels. A vector is a map of one cell."""
    match shape:
        case (channels,):
            return [(Value(graph.add("Reshape", name, [0, 1, 1, channels])), 1, channels)]
        case (channels, height, width) if height == width:
            return [(Value(name, channels_first=True), height, channels)]
        case (height, width, channels) if height == width:
            return [(Value(name), height, channels)]
        case (tokens, channels) if (prefix := tokens - math.isqrt(tokens) ** 2) <= MAX_PREFIX_TOKENS:
            side = math.isqrt(tokens)
            patches = graph.add("Slice", name, [prefix], [tokens], [1])
            maps = [(Value(graph.add("Reshape", patches, [0, side, side, channels])), side, channels)]
            if prefix:  # the first token is the class token
                maps += _as_maps(graph, graph.add("Slice", name, [0], [1], [1]), (channels,))
            return maps
    raise InputError(f"A trunk's output has the shape {list(shape)}. It must be a vector, a square map or tokens.")
