"""What a set of fold models learns from, and what comes of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from dermai.data.pack import Pack
from dermai.data.split import TEST_FOLD, deal

SAMPLE_IMAGES = 8192  # enough for label-free statistics, and a bound on their memory

Curves = list[dict[str, float]]
OnEpoch = Callable[[str, int, dict[str, float]], None]


@dataclass(frozen=True)
class Task:
    """Rows are the images of `raw`, then those of `copies`. Columns are the fold models."""

    raw: Pack
    copies: Pack
    split: pd.DataFrame
    classes: list[str]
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
        return cls(raw, copies, split, sorted(split["label"].unique()), parents, trains, validates)

    @property
    def labels(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.split["label"])[self.parents]

    @property
    def test_rows(self) -> np.ndarray:
        return np.flatnonzero(self.split["fold"] == TEST_FOLD)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spaced originals of the training part, and a mask that halves them by lesion."""
        rows = np.flatnonzero(self.split["fold"] != TEST_FOLD)
        rows = rows[:: -(-len(rows) // SAMPLE_IMAGES)]
        return rows, deal(self.split["group"].to_numpy()[rows], self.labels[rows], [1, 1], seed=0) == 0

    def inputs(self, rows: np.ndarray, size: int) -> np.ndarray:
        """Model inputs for ascending rows."""
        first_copy = len(self.split)
        chosen = (self.raw, rows[rows < first_copy]), (self.copies, rows[rows >= first_copy] - first_copy)
        return np.concatenate([pack.inputs(pack.manifest["image_id"].iloc[at], size) for pack, at in chosen if len(at)])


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
    curves: Curves
    novelty: dict[str, np.ndarray]
    parts: Iterable[FittedPart]
    """Made or read as they are iterated: the studies never ask, and ten fine-tuned trunks are large."""
