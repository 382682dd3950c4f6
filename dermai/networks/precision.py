"""Chooses the precision that a trunk computes in, by what the hardware is faster in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dermai.catalogue import Architecture
from dermai.config import Backbone
from dermai.inference.runtime import HAS_BFLOAT16, HAS_VNNI
from dermai.networks.framework import FUSES_BFLOAT16, HAS_GPU
from dermai.networks.pooling import Moments


def runs_in_half(settings: Backbone) -> bool:
    """Random weights stay in full precision, since they amplify rounding errors."""
    return HAS_BFLOAT16 and not HAS_GPU and settings.weights != "random"


def runs_in_int8(settings: Backbone) -> bool:
    """With `auto`, only on a machine where it is faster."""
    return settings.asks_for_int8 and (settings.int8 is True or (HAS_VNNI and not HAS_GPU))


def training_precision(architecture: Architecture) -> str:
    if HAS_GPU:
        return "mixed_float16"
    # On a processor, bfloat16 speeds up large matrix products but slows depthwise convolutions.
    return "mixed_bfloat16" if architecture.is_transformer and FUSES_BFLOAT16 else "float32"


@contextmanager
def computing_in(model: Any, policy: str) -> Iterator[None]:
    switched = [layer for layer in model._flatten_layers() if not isinstance(layer, Moments)]
    for layer in switched:
        layer.dtype_policy = policy
    yield
    for layer in switched:
        layer.dtype_policy = "float32"
