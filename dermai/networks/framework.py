"""Keras, imported quietly and set up for this machine. Network code takes it from here."""

import ctypes
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from dermai.inference.runtime import HAS_BFLOAT16

# XLA is fast in bfloat16 only through oneDNN. It aborts on a flag that it does not know, so the release must match.
FUSES_BFLOAT16 = (
    HAS_BFLOAT16
    and os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow"
    and version("tensorflow").startswith("2.22.")
)
if FUSES_BFLOAT16:
    os.environ["XLA_FLAGS"] = f"--xla_cpu_experimental_onednn_custom_call=true {os.environ.get('XLA_FLAGS', '')}"

# Take a GPU's memory as it is needed. By default TensorFlow and JAX take nearly all of it at once.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# By default glibc gives each large tensor back to the kernel, and every training step pays to map them again.
if platform.libc_ver()[0] == "glibc":
    _TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
    for _option, _value in ((_TRIM_THRESHOLD, 2**30), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
        ctypes.CDLL(None).mallopt(_option, _value)


@contextmanager
def _silenced() -> Iterator[None]:
    """TensorFlow's C++ writes to the descriptor before it has read its own log level."""
    with tempfile.TemporaryFile() as sink:
        sys.stderr.flush()
        original = os.dup(2)
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)


def _set_up_gpus(backend: str) -> list[str]:
    """The names of the GPUs that the back end can use, with TensorFloat-32 switched off.

    TF32 rounds float32 to ten bits on recent cards. That moves a deep network's output by more than the ONNX check
    allows, and heads would learn from other features than those that they predict from.
    """
    if backend == "jax":
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
        return [device.device_kind for device in jax.devices() if device.platform == "gpu"]
    if backend == "torch":
        import torch

        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        return [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]
    import tensorflow as tf

    tf.config.experimental.enable_tensor_float_32_execution(False)
    devices = tf.config.list_physical_devices("GPU")
    return [tf.config.experimental.get_device_details(device).get("device_name", device.name) for device in devices]


with _silenced():
    import keras

    BACKEND = keras.backend.backend()
    GPUS = _set_up_gpus(BACKEND)

HAS_GPU = bool(GPUS)
logging.getLogger("tensorflow").setLevel(logging.ERROR)
keras.config.set_image_data_format("channels_last")
layers = keras.layers
ops = keras.ops
