"""A finished model with its held-out predictions: all that ensembles, statistics and reports read."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Self

import numpy as np

from dermai.config import TUNED, Config
from dermai.inference.saved import SavedModel, read_model, write_model
from dermai.workspace.paths import ENSEMBLES, NETWORKS, TUNED_FOLDER


@dataclass(frozen=True)
class Predictions:
    rows: np.ndarray
    """Ascending row numbers of the split."""
    probabilities: np.ndarray
    """Rows x classes."""
    predicted: np.ndarray

    def on(self, rows: np.ndarray) -> Self:
        at = np.searchsorted(self.rows, rows)
        return type(self)(rows, self.probabilities[at], self.predicted[at])


@dataclass(frozen=True)
class Scored:
    model: SavedModel
    val: Predictions
    test: Predictions

    def write(self, folder: Path) -> None:
        write_model(folder / f"{self.model.name}.json", self.model)
        parts = {"val": self.val, "test": self.test}
        arrays = {f"{part}_{key}": value for part, item in parts.items() for key, value in vars(item).items()}
        np.savez(folder / f"{self.model.name}.npz", allow_pickle=False, **arrays)

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        with np.load(folder / f"{name}.npz") as arrays:
            keys = ("rows", "probabilities", "predicted")
            val, test = (Predictions(*(arrays[f"{part}_{key}"] for key in keys)) for part in ("val", "test"))
        return cls(read_model(folder / f"{name}.json"), val, test)


def shared_rows(models: Iterable[Scored]) -> np.ndarray:
    """The validation images that every one of these models held out."""
    return reduce(np.intersect1d, (item.val.rows for item in models))


def model_folders(config: Config) -> dict[str, Path]:
    folders = dict.fromkeys(config.networks, NETWORKS) | dict.fromkeys(config.ensembles, ENSEMBLES)
    if config.tune.trials:
        folders[TUNED] = TUNED_FOLDER
    return folders


def read_roster(config: Config) -> dict[str, Scored]:
    return {name: Scored.read(folder, name) for name, folder in model_folders(config).items()}
