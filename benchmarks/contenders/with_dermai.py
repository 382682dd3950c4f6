"""DermAI's side of the work that has no command of its own."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from dermai.catalogue import ARCHITECTURES
from dermai.config import Backbone
from dermai.data.copies import COLUMNS
from dermai.data.images import decode, model_input
from dermai.data.pack import Pack, write_pack
from dermai.inference.runtime import Session
from dermai.inference.saved import OUTPUTS
from dermai.networks.framework import keras
from dermai.networks.onnx_graph import to_onnx
from dermai.networks.trunk import build_trunk
from dermai.parallel import map_images
from dermai.training.jobs import discard, plan
from dermai.training.runner import train
from dermai.training.task import Task
from dermai.workspace.presets import preset_params

VALIDATION_IMAGES = 32


def settings(**changes: object) -> Backbone:
    return Backbone(**json.loads(json.dumps(preset_params("demo")["train"])) | changes)


def features(counts: dict[str, int], random: list[str], size: int) -> dict[str, float]:
    files, rates = sorted(Path("images").iterdir()), {}
    for name, count in counts.items():
        trunk = build_trunk(settings(architecture=name, weights="random" if name in random else "hub", input_size=size))
        session = Session(to_onnx(trunk, half=True))  # as with any pretrained weights
        for chosen in (files[:8], files[-count:]):  # the first pass warms up
            start = time.perf_counter()
            session.run_images(
                OUTPUTS, np.stack(list(map_images(lambda path: model_input(decode(path.read_bytes()), size), chosen)))
            )
        rates[name] = count / (time.perf_counter() - start)
        keras.utils.clear_session()
    return rates


def fine_tune(backbone: str, size: int, epochs: int, top_only: bool, images: int) -> dict[str, float]:
    rows = pd.read_csv("labels.csv")[: images + VALIDATION_IMAGES]
    rows = rows.assign(group=rows["lesion_id"], part="train", fold=(rows.index >= images).astype(int))
    contents = (({"image_id": name}, Path(f"images/{name}.jpg").read_bytes()) for name in rows["image_id"])
    write_pack(Path("packs/raw"), contents, ["image_id"])
    write_pack(Path("packs/copies"), [], COLUMNS)
    task = Task.of_folds(Pack(Path("packs/raw")), Pack(Path("packs/copies")), rows, [rows["fold"].to_numpy() == 1])
    recipe = {"architecture": backbone, "weights": "hub"}
    recipe |= {"mode": "finetune", "heads": ["tl"], "depths": "last", "units": [], "stages": 1 if top_only else None}
    recipe |= {"input_size": size, "epochs": epochs, "batch_size": 32, "learning_rate": 0.001}
    ends: list[float] = []
    train(backbone, settings(**recipe), task, lambda *_: ends.append(time.perf_counter()))
    discard(plan(backbone, settings(**recipe), task))
    return {"rate": images / np.diff(ends).min()}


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
