"""Builds a backbone of the catalogue as a Keras model from 0-255 RGB pixels to features."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from dermai.catalogue import IMAGENET
from dermai.config import Backbone
from dermai.data.generated import sample_inputs
from dermai.errors import InputError
from dermai.networks.builders import BUILDERS, count_padding_in_averages
from dermai.networks.derived import first_weights, load_saved_trunk
from dermai.networks.framework import keras, layers
from dermai.networks.hub_weights import load_safetensors
from dermai.networks.pooling import trunk_outputs
from dermai.networks.weights import weights_file, with_kerass_download


def build_trunk(settings: Backbone) -> Any:
    """Its outputs are those of `trunk_outputs`.

    Only the top `stages` can learn, where a stage ends at a tap. Frozen batch norm keeps its statistics too.
    """
    if settings.is_derived and (path := weights_file(settings)):
        trunk = build_trunk(settings.model_copy(update={"weights": first_weights(path)}))
        load_saved_trunk(trunk, path)
        return trunk
    taps = settings.catalogue_row.taps
    keras.utils.set_random_seed(settings.seed)
    body = _pretrained_body(settings)
    tapped = [f"{tap}{suffix}" for tap in taps for suffix in ("", ".class")]  # a transformer has both
    outputs = {layer.name: layer.output for layer in body.layers if layer.name in tapped}
    outputs["output"] = body.outputs[-1]
    used = tapped if settings.depths == "all" else tapped[-2:]
    maps = [outputs[tap] for tap in used if tap in outputs]
    trunk = keras.Model(body.inputs[0], trunk_outputs(maps, outputs[taps[-2]], settings.pooling == "moments"))
    if settings.weights == "random":
        _set_statistics(trunk, settings.input_size)
    if settings.stages and settings.stages < len(taps):
        keras.Model(trunk.input, [outputs[tap] for tap in taps[: -settings.stages]]).trainable = False
    return trunk


def frozen_edge(trunk: Any) -> list[Any]:
    """The tensors that pass from the frozen stages to the layers that learn. There are none if all of them learn."""
    ends = [trunk.output["pooled"], trunk.output["cells"]]
    fixed = {id(trunk.input)}  # the tensors that no learning layer has touched
    any_frozen = False
    edge: dict[int, Any] = {}
    for layer in keras.Model(trunk.input, ends).operations[1:]:
        inputs = keras.tree.flatten(layer.input)
        stays = layer.trainable_weights or any(layer.output is end for end in ends)  # no output may be an input too
        if not stays and all(id(tensor) in fixed for tensor in inputs):
            fixed.add(id(layer.output))
            any_frozen |= not layer.trainable and bool(layer.weights)
        else:
            edge |= {id(tensor): tensor for tensor in inputs if id(tensor) in fixed}
    return list(edge.values()) if any_frozen else []


def _pretrained_body(settings: Backbone) -> Any:
    architecture = settings.catalogue_row
    path = weights_file(settings)
    is_safetensors = settings.weights == "hub" or settings.weights.endswith(".safetensors")
    mean = np.array(architecture.scaling.mean)
    deviation = np.array(architecture.scaling.deviation)
    pixels = keras.Input((settings.input_size, settings.input_size, 3))
    scaled = layers.Rescaling((1 / deviation).tolist(), (-mean / deviation).tolist())(pixels)
    if architecture.application:
        body = _application(settings, None if is_safetensors else path, scaled)
        if is_safetensors and architecture.family == "inception":
            body = count_padding_in_averages(body)
    else:
        body = keras.Model(pixels, BUILDERS[architecture.family](scaled, architecture))
    if is_safetensors and path and architecture.hub:
        try:
            load_safetensors(body, architecture, path)
        except Exception as error:
            layout = architecture.hub.repository
            raise InputError(f"{path} does not hold weights laid out as {layout} ({error!r}).") from error
    return body


def _application(settings: Backbone, file: Path | None, scaled: Any) -> Any:
    architecture = settings.catalogue_row

    def build(source: str | None) -> Any:
        constructor = getattr(keras.applications, str(architecture.application))
        with warnings.catch_warnings(action="ignore"):  # MobileNet warns at every size it was not trained on
            return constructor(include_top=False, weights=source, input_tensor=scaled, input_shape=scaled.shape[1:])

    try:
        body = with_kerass_download(build) if settings.weights == "keras" else build(str(file) if file else None)
    except Exception as error:
        raise InputError(
            f"{settings.architecture}: could not load the weights {settings.weights!r} ({error}). "
            "Give the path of Keras's no-top .h5 file as `weights` in params.yaml."
        ) from error
    if architecture.scaling.bgr:  # reversing the first kernel lets these weights take RGB like all others
        kernel = next(layer for layer in body.layers if isinstance(layer, layers.Conv2D)).kernel
        kernel.assign(keras.ops.flip(kernel, axis=2))
    if file:
        # Keras's published EfficientNet files store the deviation as the variance. Keras makes up for that after its
        # own download, but not when it is given the same file by path.
        for normalization in (layer for layer in body.layers if isinstance(layer, layers.Normalization)):
            mean, variance, count = normalization.get_weights()
            if np.allclose(variance, np.array(IMAGENET.deviation) / 255):
                normalization.set_weights([mean, variance**2, count])
            normalization.finalize_state()
    return body


def _set_statistics(trunk: Any, size: int) -> None:
    """Random weights give vanishing or exploding features until batch norm has seen one batch."""
    norms = {layer: layer.momentum for layer in trunk.layers if isinstance(layer, layers.BatchNormalization)}
    for layer in norms:
        layer.momentum = 0.0
    trunk(sample_inputs(size, 16).astype("float32"), training=True)
    for layer, momentum in norms.items():
        layer.momentum = momentum
