"""What a set of fold models learns from, and what comes of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from dermai.data.images import map_images, model_input
from dermai.data.pack import Pack
from dermai.data.split import TEST_FOLD, deal, number_classes
from dermai.data.views import random_view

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
    validates: np.ndarray

    @classmethod
    def of_folds(cls, raw: Pack, copies: Pack, split: pd.DataFrame, held_out: Sequence[np.ndarray]) -> Self:
        """Each mask over the split's rows is one model's fold. Copies follow their parent, and only train."""
        parents = find_parents(split, copies)
        is_held_out = np.column_stack(held_out)[parents]
        trains = ~is_held_out & (split["fold"].to_numpy() != TEST_FOLD)[parents, None]
        validates = is_held_out & (np.arange(len(parents)) < len(split))[:, None]
        return cls(raw, copies, split, parents, trains, validates)

    @property
    def classes(self) -> list[str]:
        return number_classes(self.split)[0]

    @property
    def labels(self) -> np.ndarray:
        return number_classes(self.split)[1][self.parents]

    @property
    def test_rows(self) -> np.ndarray:
        return np.flatnonzero(self.split["fold"] == TEST_FOLD)

    def sample(self, limit: int = SAMPLE_IMAGES) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spaced originals of the training part, and a mask that halves them by lesion."""
        rows = np.flatnonzero(self.split["fold"] != TEST_FOLD)
        rows = rows[:: -(-len(rows) // limit)]
        return rows, deal(self.split["group"].to_numpy()[rows], self.labels[rows], [1, 1], seed=0) == 0

    def inputs(self, rows: np.ndarray, size: int) -> np.ndarray:
        return np.stack(list(map_images(lambda row: model_input(self._pixels(row), size), rows)))

    def views(self, rows: np.ndarray, size: int, seed: Sequence[int]) -> np.ndarray:
        """A random view of each row. The same seed and row give the same view."""

        def view(row: int) -> np.ndarray:
            return random_view(self._pixels(row), size, np.random.default_rng([*seed, row]))

        return np.stack(list(map_images(view, rows)))

    def _pixels(self, row: int) -> np.ndarray:
        pack, at = (self.raw, row) if row < len(self.split) else (self.copies, row - len(self.split))
        return pack.pixels(pack.manifest["image_id"].iat[at])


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
    parts: Iterable[FittedPart]
    """Read as they are iterated: the studies never ask, and ten fine-tuned trunks are large."""
