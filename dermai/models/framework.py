"""Keras, imported quietly. Model code takes it from here."""

import ctypes
import logging
import os
import platform
import sys
import tempfile
from importlib.metadata import version

from dermai.models.runtime import HAS_BFLOAT16

# XLA is fast in bfloat16 only through oneDNN. It aborts on a flag that it does not know, so the release must match.
FUSES_BFLOAT16 = (
    HAS_BFLOAT16
    and os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow"
    and version("tensorflow").startswith("2.22.")
)
if FUSES_BFLOAT16:
    os.environ["XLA_FLAGS"] = f"--xla_cpu_experimental_onednn_custom_call=true {os.environ.get('XLA_FLAGS', '')}"

# By default glibc gives each large tensor back to the kernel, and every training step pays to map them again.
if platform.libc_ver()[0] == "glibc":
    _TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
    for _option, _value in ((_TRIM_THRESHOLD, 2**30), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
        ctypes.CDLL(None).mallopt(_option, _value)

# TensorFlow's C++ writes to the descriptor before it has read its own log level.
with tempfile.TemporaryFile() as _sink:
    sys.stderr.flush()
    _stderr = os.dup(2)
    os.dup2(_sink.fileno(), 2)
    try:
        import keras

        HAS_GPU = any(name.startswith(("gpu", "cuda")) for name in keras.distribution.list_devices())
    finally:
        os.dup2(_stderr, 2)
        os.close(_stderr)

logging.getLogger("tensorflow").setLevel(logging.ERROR)
keras.config.set_image_data_format("channels_last")
layers = keras.layers
ops = keras.ops
