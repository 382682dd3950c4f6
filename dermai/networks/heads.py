"""The TL and aeTL heads.

One Keras model holds the heads of several folds side by side. They share no weights, so each learns just what
it would alone, but all are trained by the same large matrix products.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dermai.config import Head, Train
from dermai.networks.framework import keras, layers, ops
from dermai.networks.kernel import KernelModel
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
    kernel: KernelModel | None = None,
) -> Any:
    """Outputs `logits` (batch x folds x classes) and, for aeTL, `attention` (batch x folds x cells).

    In the equations, b is the batch, k the folds, n the cells, and the other letters are channels.
    """
    shapes = {"pooled": (), "cells": (None,)}
    inputs = {name: keras.Input((*shapes[name], widths[name]), name=name) for name in head_inputs(head)}
    features = dict(inputs)
    for name, projection in (projections or {}).items():
        if name in inputs:
            features[name] = _fixed_dense(inputs[name], projection.kernel, projection.bias)

    widths_out = [*settings.units, classes]
    x = features["pooled"]
    if settings.feature_noise:
        x = layers.GaussianNoise(settings.feature_noise)(x)
    x = _dense(x, "bd,dku->bku", (folds, widths_out[0]), bias="ku", name="pooled_dense")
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
    if kernel:
        x = layers.Add()(
            [
                layers.Rescaling(1 - settings.kernel_share)(x),
                _kernel_logits(features["pooled"], kernel, settings.kernel_share),
            ]
        )
    return keras.Model(inputs, outputs | {"logits": x})


def with_projections(
    trained: Any, head: Head, settings: Train, projections: Mapping[str, Projection], kernel: KernelModel | None
) -> Any:
    """A head that was trained on projected features, rebuilt to take the trunk's own and to add the kernel's share."""
    _, folds, classes = trained.output["logits"].shape
    widths = {name: len(projection.kernel) for name, projection in projections.items()}
    whole = build_head(head, settings, widths, classes=classes, folds=folds, projections=projections, kernel=kernel)
    for layer in trained.layers:
        if layer.weights:
            whole.get_layer(layer.name).set_weights(layer.get_weights())
    return whole


def _fixed_dense(x: Any, kernel: np.ndarray, bias: np.ndarray, activation: str | None = None) -> Any:
    layer = layers.Dense(len(bias), activation, kernel_initializer="zeros", trainable=False)
    x = layer(x)
    layer.set_weights([kernel, bias])
    return x


def _kernel_logits(projected: Any, model: KernelModel, share: float) -> Any:
    """`KernelModel.logits` as layers, times `share`."""
    x = layers.UnitNormalization()(projected)
    x = _fixed_dense(
        x, model.sharpness * model.landmarks.T, np.full(len(model.landmarks), -model.sharpness), "exponential"
    )
    x = _fixed_dense(x, share * model.coefficients.reshape(len(model.landmarks), -1), share * model.bias.ravel())
    return layers.Reshape(model.bias.shape)(x)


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
