"""The TL and aeTL heads.

One Keras model holds the heads of several folds side by side. They share no weights, so each learns just what
it would alone, but all are trained by the same large matrix products.
"""

from collections.abc import Mapping
from typing import Any

from dermai.config import Head, Train
from dermai.networks.framework import keras, layers, ops
from dermai.networks.projection import Projection

ATTENTION_UNITS = 16


def head_inputs(head: Head) -> tuple[str, ...]:
    return ("pooled", "cells") if head == "aetl" else ("pooled",)


def build_head(
    head: Head,
    settings: Train,
    widths: Mapping[str, int],
    *,
    classes: int,
    folds: int,
    projections: Mapping[str, Projection] | None = None,
) -> Any:
    """Outputs `logits` (batch x folds x classes) and, for aeTL, `attention` (batch x folds x cells).

    In the equations, b is the batch, k the folds, n the cells, and the other letters are channels.
    """
    shapes = {"pooled": (), "cells": (None,)}
    inputs = {name: keras.Input((*shapes[name], widths[name]), name=name) for name in head_inputs(head)}
    features = dict(inputs)
    for name, projection in (projections or {}).items():
        if name in inputs:
            layer = layers.Dense(len(projection.bias), trainable=False)
            features[name] = layer(inputs[name])
            layer.set_weights([projection.kernel, projection.bias])

    widths_out = [*settings.units, classes]
    x = _dense(features["pooled"], "bd,dku->bku", (folds, widths_out[0]), bias="ku", name="pooled_dense")
    outputs = {}
    if head == "aetl":
        cells = features["cells"]
        keys = _dense(cells, "bnc,ckh->bnkh", (None, folds, ATTENTION_UNITS), bias="kh", name="keys", activation="tanh")
        outputs["attention"] = layers.Softmax()(_dense(keys, "bnkh,kh->bkn", (folds, None), name="scores"))
        attended = ops.einsum("bkn,bnc->bkc", outputs["attention"], cells)
        x = layers.Add()([x, _dense(attended, "bkc,kcu->bku", (folds, widths_out[0]), name="attended_dense")])
    for number, width in enumerate(widths_out[1:], 1):
        x = layers.ReLU()(x)
        if number == len(settings.units):
            x = layers.Dropout(settings.dropout)(x)
        x = _dense(x, "bku,kuv->bkv", (folds, width), bias="kv", name=f"dense{number}")
    return keras.Model(inputs, outputs | {"logits": x})


def with_projections(trained: Any, head: Head, settings: Train, projections: Mapping[str, Projection]) -> Any:
    """A head that was trained on projected features, rebuilt to take the trunk's own."""
    _, folds, classes = trained.output["logits"].shape
    widths = {name: len(projection.kernel) for name, projection in projections.items()}
    whole = build_head(head, settings, widths, classes=classes, folds=folds, projections=projections)
    for layer in trained.layers:
        if layer.weights:
            whole.get_layer(layer.name).set_weights(layer.get_weights())
    return whole


def _dense(
    x: Any,
    equation: str,
    shape: tuple[int | None, ...],
    *,
    name: str,
    bias: str | None = None,
    activation: str | None = None,
) -> Any:
    initializer = keras.initializers.TruncatedNormal(stddev=(3 * x.shape[-1]) ** -0.5)
    return layers.EinsumDense(equation, shape, activation, bias, initializer, name=name)(x)
