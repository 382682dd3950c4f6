"""What a set of fold models learns from, and what comes of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from dermai.config import Config, Train
from dermai.data.pack import Pack
from dermai.data.split import TEST_FOLD, number_classes, read_split, stratified_group_split
from dermai.workspace.paths import AUGMENTED, RAW, SPLIT

SAMPLE_IMAGES = 8192  # enough for label-free statistics, and a bound on their memory
CURVE_NAMES = ("train_loss", "val_loss", "val_accuracy")

OnEpoch = Callable[[str, int, dict[str, float]], None]


@dataclass(frozen=True)
class Task:
    """Rows are the images of `raw`, then those of `copies`. Columns are the fold models."""

    raw: Pack
    copies: Pack
    split: pd.DataFrame
    parents: np.ndarray
    """Each row's original: itself, or the image it was copied from."""
    trains: np.ndarray
    """Rows x fold models, as `validates`: whether that model learns from that row."""
    validates: np.ndarray

    @classmethod
    def of_folds(cls, raw: Pack, copies: Pack, split: pd.DataFrame, held_out: Sequence[np.ndarray]) -> Self:
        """Each mask over the split's rows is one model's fold. Copies follow their parent, and only train."""
        parents = find_parents(split, copies)
        is_held_out = np.column_stack(held_out)[parents]
        trains = ~is_held_out & (split["part"] == "train").to_numpy()[parents, None]
        validates = is_held_out & (np.arange(len(parents)) < len(split))[:, None]
        return cls(raw=raw, copies=copies, split=split, parents=parents, trains=trains, validates=validates)

    @property
    def classes(self) -> list[str]:
        return number_classes(self.split)[0]

    @property
    def labels(self) -> np.ndarray:
        return number_classes(self.split)[1][self.parents]

    @property
    def test_rows(self) -> np.ndarray:
        return np.flatnonzero(self.split["fold"] == TEST_FOLD)

    @property
    def training_rows(self) -> np.ndarray:
        """The originals of the training part."""
        return np.flatnonzero(self.split["part"] == "train")

    @cached_property
    def files(self) -> np.ndarray:
        """The hash of each row's bytes."""
        return np.concatenate([pack.manifest["file"].to_numpy(str) for pack in (self.raw, self.copies)])

    @cached_property
    def sources(self) -> np.ndarray:
        """Each row's source, as a number."""
        names = self.raw.manifest.get("source", pd.Series("", self.raw.manifest.index))
        return pd.factorize(names)[0][self.parents]

    def weights(self, settings: Train) -> np.ndarray:
        """Rows x fold models: 0 where a model must not learn from a row, and more for small classes and sources."""
        weights = self.trains.astype(float)
        for kinds, power in ((self.labels, settings.class_weight_power), (self.sources, settings.source_weight_power)):
            counts = np.eye(kinds.max() + 1)[kinds].T @ self.trains  # kinds x fold models
            weights *= np.maximum(counts, 1)[kinds] ** -power
        return (weights * self.trains.any(1).sum() / weights.sum(0)).astype(np.float32)

    def sample(self, limit: int = SAMPLE_IMAGES) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spaced originals of the training part, and a mask that halves them by lesion."""
        rows = self.training_rows[:: math.ceil(len(self.training_rows) / limit)]
        halves = stratified_group_split(self.split["group"].to_numpy()[rows], self.labels[rows], [1, 1], seed=0)
        return rows, halves == 0

    def pixels(self, row: int) -> np.ndarray:
        if row < len(self.split):
            return self.raw.pixels(self.raw.manifest["image_id"].iat[row])
        return self.copies.pixels(self.copies.manifest["image_id"].iat[row - len(self.split)])


def backbone_tasks(config: Config) -> dict[str, Task]:
    """The workspace's images and folds, for each backbone."""
    split = read_split(SPLIT)
    raw = Pack(RAW)
    copies = Pack(AUGMENTED)
    folds = [(split["fold"] == fold).to_numpy() for fold in range(config.split.folds)]
    return {name: Task.of_folds(raw, copies, split, folds[: row.folds]) for name, row in config.backbones.items()}


def find_parents(split: pd.DataFrame, copies: Pack) -> np.ndarray:
    return np.concatenate(
        [np.arange(len(split)), pd.Index(split["image_id"]).get_indexer(copies.manifest["parent_id"])]
    )


@dataclass(frozen=True)
class FittedPart:
    trunk: bytes
    head: bytes
    keras_logits: np.ndarray


@dataclass(frozen=True)
class Fitted:
    logits: np.ndarray
    """Rows x fold models x classes. Only a model's validation rows and the test rows are sure to be filled."""
    curves: np.ndarray
    """Epochs x `CURVE_NAMES`."""
    novelty: dict[str, np.ndarray]
    parts: Sequence[FittedPart]
