"""Joins a model's networks, its framing and its decision into one graph."""

import json
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, inliner, version_converter

from dermai.data.diagnoses import full_name
from dermai.errors import InputError
from dermai.inference.answer import GENERATED, UNFAMILIAR
from dermai.inference.combining import combine, is_unfamiliar, label_and_set, member_probabilities, read_local_heads
from dermai.inference.extraction import BLANK_DEVIATION
from dermai.inference.framing import Outline
from dermai.inference.novelty import novelty
from dermai.inference.quality import ADVICE, screen, unusable_warning
from dermai.inference.saved import INT8_MARK, Framing, Locator, Part, Preprocessing, SavedModel
from dermai.networks.graph import IR_VERSION, OPSET
from dermai.serving.single_file import framing, pictures
from dermai.serving.single_file.quality import measure_quality
from dermai.serving.single_file.shrinking import shrink_constants
from dermai.serving.single_file.tracing import Trace

REASONS = ["", *ADVICE]
"""What each value of the output `unusable` stands for."""
MOST_BYTES = 2**31 - 2**24  # what one protobuf message can hold, less room for the rest of the graph


def assemble(model: SavedModel, locate: Locator, card: str) -> Any:
    """The ONNX model. Its metadata names the classes and holds the card."""
    size = sum(locate(name).stat().st_size for name in model.all_files())
    if size > MOST_BYTES:
        raise InputError(f"{model.name} has {size / 1e9:.1f} GB, and an ONNX file holds 2.1. Export it as a folder.")
    trace = Trace()
    image = trace.declare("image", TensorProto.UINT8, ["height", "width", 3])
    outputs = trace_answer(model, locate, image.transpose(2, 0, 1).astype(float))
    _shrink_if_quantised(trace, model)
    about = {
        "classes": model.classes,
        "names": [full_name(name) for name in model.classes],
        "unusable": REASONS,
        "unusable_warnings": [reason and unusable_warning(reason) for reason in REASONS],
        "unfamiliar_warning": UNFAMILIAR,
        "model_warning": GENERATED if model.generated else "",
    }
    # Some runtimes, such as onnxruntime-web, cannot read metadata.
    outputs["about"] = trace.apply("Identity", np.frombuffer(json.dumps(about).encode(), np.uint8))
    file = finish(trace, outputs)
    helper.set_model_props(file, {name: json.dumps(value) for name, value in about.items()} | {"card": card})
    return file


def _shrink_if_quantised(trace: Trace, model: SavedModel) -> None:
    """The segmenter stays as it is: the least change to its logits can move a frame."""
    parts = [part for _, network in model.networks for part in network.parts]
    quantised = {file for name, file in trace.origins.items() if INT8_MARK in name}
    if all(part.trunk in quantised for part in parts):
        heads = {part.head for part in parts}
        of_trunks = {name for name, file in trace.origins.items() if file in quantised}
        of_heads = {name for name, file in trace.origins.items() if file in heads}
        of_novelty = {item.name for item in trace.constants if item.name not in trace.origins and len(item.dims) == 2}
        shrink_constants(trace, in_half=of_trunks, in_bytes=of_heads | of_novelty)


def finish(trace: Trace, outputs: dict[str, Any]) -> Any:
    for name, value in outputs.items():
        trace.name(value.name, name)
    given = [helper.make_value_info(name, trace.types[value.name]) for name, value in outputs.items()]
    fed = [helper.make_value_info("image", trace.types["image"])]
    graph = helper.make_graph(trace.nodes, "dermai", fed, given, trace.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="DermAI")


def trace_answer(model: SavedModel, locate: Locator, photo: Any) -> dict[str, Any]:
    """What `Extractor` and `Predictor` do. A framing or a trunk that several networks share is traced once."""
    networks = [network for _, network in model.networks]
    preprocessing_of = {part.trunk: network.preprocessing for network in networks for part in network.parts}

    @cache
    def outline(own: Framing) -> Outline:
        return trace_outline(photo, own, locate)

    @cache
    def trunk_input(preprocessing: Preprocessing) -> Any:
        frame = outline(preprocessing.framing).frame if preprocessing.framing else pictures.central_square(photo)
        return framing.trunk_input(photo, preprocessing, frame)

    @cache
    def features(trunk: str) -> dict[str, Any]:
        return _run(locate, trunk, input=trunk_input(preprocessing_of[trunk]).transpose(1, 2, 0)[None])

    def logits(part: Part) -> Any:
        return _run(locate, part.head, **features(part.trunk))["logits"]

    first_trunks = {network.novelty: network.parts[0].trunk for network in networks}
    pooled = {trunk: features(trunk)["pooled"] for trunk in first_trunks.values()}
    members = member_probabilities(model, logits)
    probabilities = combine(model, members, lambda: np.hstack([*pooled.values()]), read_local_heads(model, locate))[0]

    scores = [novelty(dict(np.load(locate(name))), pooled[trunk]) for name, trunk in first_trunks.items()]
    score = np.stack(scores).mean()
    is_blank = framing.deviations(trunk_input(networks[0].preprocessing)).max() < BLANK_DEVIATION
    unfamiliar = is_unfamiliar(model, score, is_blank)
    unusable = 0 * is_blank
    if model.screening:
        quality = measure_quality(photo, outline(model.screening.framing))
        for reason, applies in reversed(screen(quality, score, is_blank, model.screening)):
            unusable = np.where(applies, REASONS.index(reason), unusable)
    label, kept = label_and_set(model, probabilities, unfamiliar | (unusable > 0))
    return {
        "probabilities": probabilities,
        "label": photo.trace.integers(label),
        "not_ruled_out": kept,
        "unfamiliar": unfamiliar,
        "unusable": photo.trace.integers(unusable),
    }


def trace_outline(photo: Any, own: Framing, locate: Locator) -> Outline:
    def run_segmenter(picture: Any) -> Any:
        logits = _run(locate, own.segmenter, input=picture.transpose(1, 2, 0)[None])["logits"]
        return logits.reshape(*logits.shape[1:3])

    return framing.outline(photo, own, run_segmenter)


def _run(locate: Locator, file: str, **inputs: Any) -> dict[str, Any]:
    """Copy a saved network into the graph, for a batch of one. Returns its outputs by name."""
    trace = next(iter(inputs.values())).trace
    network = inliner.inline_local_functions(onnx.load(locate(file)))
    if any(item.domain in ("", "ai.onnx") and item.version != OPSET for item in network.opset_import):
        try:
            network = version_converter.convert_version(network, OPSET)
        except RuntimeError as error:
            raise InputError(f"{file} does not convert to ONNX's operator set {OPSET}. Export a folder.") from error
    prefix = f"part{len(trace.nodes)}_"
    graph = compose.add_prefix_graph(network.graph, prefix, inplace=True)
    for item in graph.input:
        trace.name(inputs[item.name.removeprefix(prefix)].name, item.name)
    trace.nodes += graph.node
    trace.constants += graph.initializer
    trace.origins |= {item.name: file for item in graph.initializer}
    outputs = {}
    for item in graph.output:
        shape = [axis.dim_value or "cells" for axis in item.type.tensor_type.shape.dim[1:]]
        outputs[item.name.removeprefix(prefix)] = trace.declare(item.name, TensorProto.FLOAT, [1, *shape])
    return outputs
