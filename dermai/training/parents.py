"""Keeps a backbone that starts from a fine-tuned trunk from being scored on what that trunk learned from."""

from pathlib import Path

import numpy as np

from dermai.config import Backbone
from dermai.data.seen import recognise, thumbnail
from dermai.errors import InputError, some_of
from dermai.parallel import map_images
from dermai.training.task import Task
from dermai.workspace.stamps import derived_file


def parents_fingerprints(settings: Backbone) -> list[Path]:
    """The files by which the parent, and any model that it started from, know their images."""
    return sorted(derived_file(settings.weights).parent.glob("*/seen-*.npz")) if settings.is_derived else []


def check_parent_never_learned_held_out(name: str, settings: Backbone, task: Task) -> None:
    if not settings.is_derived:
        return
    rows = np.union1d(task.parents[task.validates.any(1)], task.test_rows)
    table = task.raw.manifest.iloc[rows].reset_index(drop=True)
    thumbnails = np.array(list(map_images(lambda row: thumbnail(task.pixels(row)), rows)))
    with np.load(derived_file(settings.weights)) as parent:
        was_held_out = table["pixel_hash"].isin(parent["held_out"])
    was_learned = np.zeros(len(table), bool)
    for path in parents_fingerprints(settings):
        was_training = recognise(dict(np.load(path)), table, thumbnails).training
        was_learned |= was_training & ~was_held_out if path.parent.name == "own" else was_training
    if was_learned.any():
        raise InputError(
            f"{name}: {settings.weights} was trained on {was_learned.sum():,} images that are held out here "
            f"({some_of(table['image_id'][was_learned])}), so their scores would be too high. In the workspace that "
            "trained it, give this row `folds: 1`: its trunk is the first fold's. Elsewhere, leave those images out."
        )
