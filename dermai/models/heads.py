"""The TL and aeTL heads.

One Keras model holds the heads of several folds side by side. They share no weights, so each learns just what
it would alone, but all are trained by the same large matrix products.
"""

from collections.abc import Mapping
from typing import Any

from dermai.config import Head, Train
from dermai.models.framework import keras, layers, ops
from dermai.models.projection import Projection

ATTENTION_UNITS = 16


def head_inputs(head: Head) -> tuple[str, ...]:
    return ("pooled", "cells") if head == "aetl" else ("pooled",)


def build_head(
    head: Head,
    widths: Mapping[str, int],
    classes: int,
    folds: int,
    settings: Train,
    projections: Mapping[str, Projection] | None = None,
) -> Any:
    """Outputs `logits` (batch x folds x classes) and, for aeTL, `attention` (batch x folds x cells)."""
    shapes = {"pooled": (), "cells": (None,)}
    inputs = {name: keras.Input((*shapes[name], widths[name]), name=name) for name in head_inputs(head)}
    features = dict(inputs)
    for name, projection in (projections or {}).items():
        if name in inputs:
            layer = layers.Dense(len(projection.bias), trainable=False)
            features[name] = layer(inputs[name])
            layer.set_weights([projection.kernel, projection.bias])

    widths_out = [*settings.units, classes]
    x = _dense(features["pooled"], "bd,dku->bku", (folds, widths_out[0]), "ku", "pooled_dense")
    outputs = {}
    if head == "aetl":
        cells = features["cells"]
        keys = _dense(cells, "bnc,ckh->bnkh", (None, folds, ATTENTION_UNITS), "kh", "keys", "tanh")
        outputs["attention"] = layers.Softmax()(_dense(keys, "bnkh,kh->bkn", (folds, None), None, "scores"))
        attended = ops.einsum("bkn,bnc->bkc", outputs["attention"], cells)
        x = layers.Add()([x, _dense(attended, "bkc,kcu->bku", (folds, widths_out[0]), None, "attended_dense")])
    for number, width in enumerate(widths_out[1:], 1):
        x = layers.ReLU()(x)
        if number == len(settings.units):
            x = layers.Dropout(settings.dropout)(x)
        x = _dense(x, "bku,kuv->bkv", (folds, width), "kv", f"dense{number}")
    return keras.Model(inputs, outputs | {"logits": x})


def with_projections(trained: Any, head: Head, settings: Train, projections: Mapping[str, Projection]) -> Any:
    """A head that was trained on projected features, rebuilt to take the trunk's own."""
    _, folds, classes = trained.output["logits"].shape
    widths = {name: len(projection.kernel) for name, projection in projections.items()}
    whole = build_head(head, widths, classes, folds, settings, projections)
    for layer in trained.layers:
        if layer.weights:
            whole.get_layer(layer.name).set_weights(layer.get_weights())
    return whole


def _dense(
    x: Any, equation: str, shape: tuple[int | None, ...], bias: str | None, name: str, activation: str | None = None
) -> Any:
    initializer = keras.initializers.TruncatedNormal(stddev=(3 * x.shape[-1]) ** -0.5)
    return layers.EinsumDense(equation, shape, activation, bias, initializer, name=name)(x)
