"""DermAI's side of the work that has no command of its own."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from dermai.catalogue import ARCHITECTURES
from dermai.config import Backbone
from dermai.data.clutter import cluttered_inputs
from dermai.data.images import decode, model_input
from dermai.inference.runtime import HAS_VNNI, Session
from dermai.inference.saved import OUTPUTS
from dermai.networks.framework import keras
from dermai.networks.onnx_graph import to_onnx
from dermai.networks.quantisation import quantise
from dermai.networks.trunk import build_trunk
from dermai.parallel import map_images, single_threaded_libraries
from dermai.workspace.presets import preset_params


def settings(**changes: object) -> Backbone:
    return Backbone(**json.loads(json.dumps(preset_params("demo")["train"])) | changes)


def features(counts: dict[str, int], random: list[str], size: int) -> dict[str, float]:
    files = sorted(Path("images").iterdir())
    rates = {}
    for name, count in counts.items():
        trunk = build_trunk(settings(architecture=name, weights="random" if name in random else "hub", input_size=size))
        content = to_onnx(trunk, half=True)  # here and below, as with any pretrained weights
        if HAS_VNNI and ARCHITECTURES[name].gains_from_int8:
            content = quantise(content, cluttered_inputs(size, 2))
        session = Session(content)
        for chosen in (files[:8], files[-count:]):  # the first pass warms up
            start = time.perf_counter()
            with single_threaded_libraries():
                pictures = map_images(lambda path: model_input(decode(path.read_bytes()), size), chosen)
                session.run_images(OUTPUTS, np.stack(list(pictures)))
        rates[name] = count / (time.perf_counter() - start)
        keras.utils.clear_session()
    return rates


def keras_weights(backbones: list[str]) -> None:
    """Keras names many layers by the order they were made in, so layers are paired by kind and by that order."""
    for name in backbones:
        ours = build_trunk(settings(architecture=name, input_size=96))
        theirs = getattr(keras.applications, str(ARCHITECTURES[name].application))(include_top=False, weights=None)
        for source, target in zip(_weighted(ours), _weighted(theirs), strict=True):
            target.set_weights(source.get_weights())
        theirs.save_weights(f"{name}.weights.h5")


def _weighted(model: keras.Model) -> list[keras.Layer]:
    layers = [layer for layer in model.layers if layer.weights]
    return sorted(layers, key=lambda layer: (type(layer).__name__, len(layer.name), layer.name))


print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
