"""Batch norm as one TensorFlow kernel. Keras composes it of a dozen, which a processor runs one by one."""

from functools import partial
from typing import Any

from dermai.networks.framework import HAS_GPU, keras, layers, ops


def fuse_norms(model: Any) -> None:
    if keras.backend.backend() == "tensorflow" and not HAS_GPU:  # on a GPU, XLA fuses them
        for layer in model.layers:
            if isinstance(layer, layers.BatchNormalization) and layer.trainable:
                layer.call = partial(_call, layer)


def _call(layer: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    import tensorflow as tf

    if not training:
        return type(layer).call(layer, inputs, training, mask)
    scale = layer.gamma if layer.scale else ops.ones_like(layer.beta)
    outputs, *statistics = tf.compat.v1.nn.fused_batch_norm(inputs, scale, layer.beta, epsilon=layer.epsilon)
    for moving, batch in zip((layer.moving_mean, layer.moving_variance), statistics, strict=True):
        moving.assign(moving * layer.momentum + batch * (1 - layer.momentum))
    return outputs
