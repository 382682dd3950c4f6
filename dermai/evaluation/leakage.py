"""Three ways to split one pool of originals and copies, and what each claims against what it achieves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dermai.data.split import stratified_group_split
from dermai.evaluation.bootstrap import estimate, lesion_weights
from dermai.evaluation.metrics import HEADLINE, measure
from dermai.scores import confusion, label_metrics
from dermai.training.task import Task

PROTOCOLS = ("lesion", "image", "paper")
SUMMARISED = ("accuracy", "balanced_accuracy")


def protocol_masks(
    split: pd.DataFrame, parents: np.ndarray, protocol: str, share: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows a protocol trains on, and which it would call its test set. Neither touches the real test part."""
    rows = np.arange(len(parents))
    pool = (split["part"] == "train").to_numpy()[parents]
    units = {"lesion": split["group"].to_numpy()[parents], "image": parents, "paper": rows}[protocol]
    drawn = pool if protocol == "paper" else pool & (parents == rows)
    labels = split["label"].to_numpy()[parents]
    held_out = np.zeros(len(rows), bool)
    held_out[drawn] = stratified_group_split(units[drawn], labels[drawn], [1 - share, share], seed) == 1
    return pool & ~(held_out if protocol == "paper" else held_out[parents]), held_out


def score_protocols(
    task: Task, runs: list[tuple[str, int]], probabilities: Mapping[str, np.ndarray], resamples: int
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """A row for each protocol, model and seed; and their means over seeds, with intervals.

    The label is the likeliest class, as in the paper. The intervals draw lesions anew, the same for every seed
    and protocol, with all their photos and copies.
    """
    labels = task.labels
    weights = lesion_weights(task.split["group"].to_numpy(), resamples)
    rows = []
    summary = []
    for model, values in probabilities.items():
        resampled: dict[tuple[str, str], list[np.ndarray]] = {}
        for column, (protocol, seed) in enumerate(runs):
            row: dict[str, Any] = {"protocol": protocol, "model": model, "seed": seed}
            for prefix, at in (("", np.flatnonzero(task.validates[:, column])), ("unseen_", task.test_rows)):
                predicted = values[at, column].argmax(1)
                measured = measure(labels[at], values[at, column], predicted)
                row |= {prefix + key: measured[key][0] for key in HEADLINE}
                drawn = label_metrics(confusion(labels[at], predicted, values.shape[2], weights[:, task.parents[at]]))
                for key in SUMMARISED:
                    resampled.setdefault((protocol, prefix + key), []).append(drawn[key])
            rows.append(row | {"leaky": protocol != "lesion"})
        for protocol in PROTOCOLS:
            for key in SUMMARISED:
                claimed, achieved = (np.array(resampled[protocol, prefix + key]) for prefix in ("", "unseen_"))
                for metric, seeds in (
                    (key, claimed),
                    (f"unseen_{key}", achieved),
                    (f"inflation_{key}", claimed - achieved),
                ):
                    names = {"protocol": protocol, "model": model, "metric": metric}
                    summary.append(names | estimate(seeds.mean(0)) | {"seed_sd": seeds[:, 0].std()})
    return pd.DataFrame(rows), summary
