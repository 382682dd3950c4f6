"""Keras, imported quietly. Model code takes it from here."""

import logging
import os
import sys
import tempfile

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
