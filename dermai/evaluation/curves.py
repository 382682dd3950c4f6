"""ROC curves, from tables of held-out predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import auc, roc_curve

RATES = np.linspace(0, 1, 151) ** 2  # dense where ROC curves bend


@dataclass(frozen=True)
class Answers:
    """A table of `reports/predictions` as arrays."""

    classes: list[str]
    labels: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> "Answers":
        classes = table.columns[3:]
        labels, predicted = (classes.get_indexer(table[column]) for column in ("label", "predicted"))
        return cls(list(classes), labels, predicted, table[classes].to_numpy(float))

    def roc(self) -> dict[str, tuple[np.ndarray, float]]:
        """Each present class's sensitivity at `RATES`, against all others, and its exact AUC."""
        curves = {}
        for index, name in enumerate(self.classes):
            if 0 < np.mean(self.labels == index) < 1:
                false_rates, true_rates, _ = roc_curve(self.labels == index, self.probabilities[:, index])
                curves[name] = np.interp(RATES, false_rates, true_rates), auc(false_rates, true_rates)
        return curves


def mean_roc(models: Sequence[Answers]) -> tuple[np.ndarray, float]:
    curves = [curve for model in models for curve in model.roc().values()]
    if not curves:
        return RATES * np.nan, np.nan
    return np.mean([rates for rates, _ in curves], axis=0), float(np.mean([area for _, area in curves]))
