"""Builds a backbone as a Keras model from 0-255 RGB pixels to features."""

import math
import warnings
from typing import Any

import numpy as np

from dermai.config import Backbone
from dermai.data.generated import sample_inputs
from dermai.errors import InputError
from dermai.models import architectures
from dermai.models.backbones import ARCHITECTURES, IMAGENET
from dermai.models.framework import keras, layers
from dermai.models.hub_weights import load_safetensors
from dermai.models.pooling import pool
from dermai.models.weights import weights_file

MAX_GRID = 5  # attention's map is stored for every image, so it is pooled to at most 5 x 5
_BUILDERS = {"resnet": architectures.resnet, "convnext": architectures.convnext}


def build_trunk(
    name: str,
    weights: str,
    size: int,
    all_depths: bool = True,
    seed: int = 0,
    stages: int | None = None,
    moments: bool = False,
) -> Any:
    """Outputs `pooled` (a summary of every map, joined), `cells` (attention's map) and each `map<N>`.

    Only the top `stages` can learn, where a stage ends at a tap. Frozen batch norm keeps its statistics too.
    """
    architecture = ARCHITECTURES[name]
    keras.utils.set_random_seed(seed)
    body = _pretrained_body(name, weights, size)
    tapped = [f"{tap}{suffix}" for tap in architecture.taps for suffix in ("", ".class")]
    outputs = {layer.name: layer.output for layer in body.layers if layer.name in tapped} | {"output": body.outputs[-1]}
    attended = outputs[architecture.taps[-2]]
    maps = [outputs[tap] for tap in (tapped if all_depths else tapped[-2:]) if tap in outputs]
    stride = math.ceil(attended.shape[1] / MAX_GRID)
    cells = layers.AveragePooling2D(stride, padding="same")(attended)
    features = {
        "pooled": pool(maps, moments),
        "cells": layers.Reshape((cells.shape[1] ** 2, cells.shape[3]))(cells),
        "attended": attended,
    }
    trunk = keras.Model(body.inputs[0], features | {f"map{index}": tensor for index, tensor in enumerate(maps)})
    if weights == "random":
        _set_statistics(trunk, size)
    if stages and stages < len(architecture.taps):
        keras.Model(trunk.input, [outputs[tap] for tap in architecture.taps[:-stages]]).trainable = False
    return trunk


def trunk_of(settings: Backbone) -> Any:
    shape = settings.input_size, settings.depths == "all"
    moments = settings.pooling == "moments"
    return build_trunk(settings.architecture, settings.weights, *shape, settings.seed, settings.stages, moments)


def frozen_edge(trunk: Any) -> list[Any]:
    """The tensors that pass from the frozen stages to the layers that learn. There are none if all of them learn."""
    fixed, any_frozen, ends = {id(trunk.input)}, False, [trunk.output["pooled"], trunk.output["cells"]]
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


def _pretrained_body(name: str, weights: str, size: int) -> Any:
    architecture = ARCHITECTURES[name]
    path = weights_file(name, weights)
    safetensors = weights == "hub" or weights.endswith(".safetensors")
    mean, deviation = np.array(architecture.scaling.mean), np.array(architecture.scaling.deviation)
    pixels = keras.Input((size, size, 3))
    scaled = layers.Rescaling((1 / deviation).tolist(), (-mean / deviation).tolist())(pixels)
    if architecture.application:
        source = "imagenet" if weights == "keras" else None if safetensors or not path else str(path)
        body = _application(name, source, scaled)
        if safetensors and architecture.family == "inception":
            body = architectures.count_padding_in_averages(body)
    else:
        build = _BUILDERS.get(architecture.family, architectures.transformer)
        body = keras.Model(pixels, build(scaled, architecture))
    if safetensors and path:
        try:
            load_safetensors(body, architecture, path)
        except Exception as error:
            raise InputError(f"{path} does not hold weights laid out as {architecture.hub} ({error!r}).") from error
    return body


def _application(name: str, source: str | None, scaled: Any) -> Any:
    architecture = ARCHITECTURES[name]
    build = getattr(keras.applications, str(architecture.application))
    try:
        with warnings.catch_warnings(action="ignore"):  # MobileNet warns at every size it was not trained on
            body = build(include_top=False, weights=source, input_tensor=scaled, input_shape=scaled.shape[1:])
    except Exception as error:
        raise InputError(
            f"{name}: could not load the weights {source!r} ({error}). "
            "Give the path of Keras's no-top .h5 file as `weights` in params.yaml."
        ) from error
    if architecture.scaling.bgr:  # reversing the first kernel lets these weights take RGB like all others
        kernel = _first(body, layers.Conv2D).kernel
        kernel.assign(keras.ops.flip(kernel, axis=2))
    if architecture.family == "efficientnet" and source not in (None, "imagenet"):
        # Keras's published files store the deviation as the variance. Keras makes up for that after its own
        # download, but not when it is given the same file by path.
        normalization = _first(body, layers.Normalization)
        mean, variance, count = normalization.get_weights()
        if np.allclose(variance, np.array(IMAGENET.deviation) / 255):
            normalization.set_weights([mean, variance**2, count])
        normalization.finalize_state()
    return body


def _first(model: Any, kind: type) -> Any:
    return next(layer for layer in model.layers if isinstance(layer, kind))


def _set_statistics(trunk: Any, size: int) -> None:
    """Random weights give vanishing or exploding features until batch norm has seen one batch."""
    norms = {layer: layer.momentum for layer in trunk.layers if isinstance(layer, layers.BatchNormalization)}
    for layer in norms:
        layer.momentum = 0.0
    trunk(sample_inputs(size, 16).astype("float32"), training=True)
    for layer, momentum in norms.items():
        layer.momentum = momentum
