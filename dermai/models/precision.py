"""Half precision for training, where the hardware is faster in it. Weights and saved models stay in full precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dermai.models.backbones import Architecture
from dermai.models.framework import HAS_GPU
from dermai.models.pooling import Moments


def training_precision(architecture: Architecture) -> str:
    if HAS_GPU:
        return "mixed_float16"
    # On a processor, bfloat16 speeds up large matrix products but slows depthwise convolutions.
    return "mixed_bfloat16" if architecture.is_transformer and _has_bfloat16() else "float32"


def _has_bfloat16() -> bool:
    flags = Path("/proc/cpuinfo")
    return flags.exists() and "avx512_bf16" in flags.read_text()


@contextmanager
def computing_in(model: Any, policy: str) -> Iterator[None]:
    switched = [layer for layer in model._flatten_layers() if not isinstance(layer, Moments)]
    for layer in switched:
        layer.dtype_policy = policy
    yield
    for layer in switched:
        layer.dtype_policy = "float32"
