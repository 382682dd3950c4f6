"""Fetches the fine-tuned trunk that a backbone's `weights: models:/...` names. Training then needs no MLflow."""

import shutil
from contextlib import suppress

import numpy as np

from dermai.config import Backbone
from dermai.data.tables import read_table
from dermai.errors import InputError
from dermai.files import replacing
from dermai.inference.saved import locator
from dermai.tracking.registry import VALIDATION_FILE, Registered, find, with_members
from dermai.tracking.store import reading
from dermai.workspace.stamps import derived_file

SHAPING_KEYS = ("architecture", "input_size", "depths", "pooling")


def fetch_parent(name: str, settings: Backbone) -> None:
    """Leaves the first fold's trunk, and beside it the fingerprints of the images that the model has met."""
    with reading() as client:
        parent = find(client, settings.weights)
        locate = locator(with_members(parent.folder, client))
    model = parent.model
    where = f"backbones.{name} in params.yaml"
    if not model.network or model.settings["mode"] != "finetune":
        raise InputError(f"{where}: {settings.weights} is not a fine-tuned network, so it has no trunk of its own.")
    wanted = {key: model.settings.get(key, getattr(settings, key)) for key in SHAPING_KEYS}
    if wanted != settings.model_dump(include=set(SHAPING_KEYS)):
        row = ", ".join(f"{key}: {value}" for key, value in wanted.items())
        raise InputError(f"{where}: to start from {settings.weights}, the row needs {row}.")
    path = derived_file(settings.weights)
    shutil.rmtree(path.parent, ignore_errors=True)
    with replacing(path) as temporary:
        np.savez(
            temporary,
            trunk=np.fromfile(locate(model.network.parts[0].trunk), np.uint8),
            origin=model.settings.get("first_weights", model.settings["weights"]),  # it decides details of the layers
            held_out=np.array(_first_fold(parent), str),
        )
    for file in model.data.seen_files:
        own = "own" if file == model.data.seen else "inherited"
        (path.parent / own).mkdir(exist_ok=True)
        shutil.copyfile(locate(file), path.parent / own / file)


def _first_fold(parent: Registered) -> list[str]:
    """The hashes of the images that the first fold's trunk held out. Format 1 did not record them."""
    with suppress(KeyError):
        table = read_table(parent.folder / VALIDATION_FILE)
        return list(table["pixel_hash"][table["fold"] == "0"])
    return []
