"""A roster's predictions on one held-out part, with the bootstrap that all its tables share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from dermai.config import TUNED, Evaluate
from dermai.data.diagnoses import match_classes
from dermai.ensembles.scored import Predictions, Scored, shared_rows
from dermai.evaluation.bootstrap import lesion_weights
from dermai.evaluation.metrics import measure
from dermai.scores import Values

FAMILIES = {"tl": "TL", "ebdl": "EBDL", "aetl": "aeTL", "aeebdl": "aeEBDL", TUNED: TUNED}


@dataclass(frozen=True)
class Results:
    roster: dict[str, Scored]
    part: str
    """`val` or `test`."""
    all_images: pd.DataFrame
    """The split, with the manifest's other columns."""
    settings: Evaluate
    _resampled: dict[str, Values] = field(default_factory=dict, init=False)

    @cached_property
    def predictions(self) -> dict[str, Predictions]:
        rows = shared_rows(self.roster.values())
        return {name: item.test if self.part == "test" else item.val.on(rows) for name, item in self.roster.items()}

    @cached_property
    def images(self) -> pd.DataFrame:
        return self.all_images.iloc[next(iter(self.predictions.values())).rows].reset_index(drop=True)

    @cached_property
    def classes(self) -> list[str]:
        return next(iter(self.roster.values())).model.classes

    @cached_property
    def labels(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.images["label"])

    @cached_property
    def malignant(self) -> list[int]:
        return match_classes(self.settings.malignant, self.classes)

    @cached_property
    def weights(self) -> np.ndarray:
        return lesion_weights(self.images["group"].to_numpy(), self.settings.resamples)

    def resampled(self, name: str) -> Values:
        """A model's scores under the bootstrap, which is computed once."""
        if name not in self._resampled:
            self._resampled[name] = self.measure(name, weights=self.weights)
        return self._resampled[name]

    def measure(self, name: str, mask: np.ndarray | slice = slice(None), weights: np.ndarray | None = None) -> Values:
        item = self.predictions[name]
        return measure(self.labels[mask], item.probabilities[mask], item.predicted[mask], weights, self.malignant)

    def family(self, family: str) -> list[str]:
        return [name for name, item in self.roster.items() if item.model.family == family]

    def mean(self, names: Sequence[str], metric: str) -> np.ndarray:
        return np.mean([self.resampled(name)[metric] for name in names], axis=0)
