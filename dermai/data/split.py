"""The split as a table, and the grouping that it rests on: related images always stay on one side."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dermai.data.tables import read_table
from dermai.errors import raise_all

TEST_FOLD = -1
RESERVED_FOLD = -2
"""An earlier test image, while `split.hold_out` names others. It is neither trained on nor scored."""
GROUPING_COLUMNS = ("lesion_id", "patient_id", "pixel_hash", "original")
Pairs = Sequence[tuple[str, str]]


def find_groups(table: pd.DataFrame, pairs: Pairs = ()) -> np.ndarray:
    """Images linked by lesion, patient, equal pixels, a common original or `pairs` get one name: their first image id.

    Lesion ids differ between the copies of a data set, and the split must not.
    """
    rows = pd.Series(np.arange(len(table)), table["image_id"].to_numpy())
    links = [np.array([(rows[first], rows[second]) for first, second in pairs], int).reshape(-1, 2)]
    for column in table.columns.intersection(GROUPING_COLUMNS):
        keys = table[column].to_numpy()
        known = rows[keys != ""]
        first_with_key = known.groupby(keys[keys != ""]).transform("first")
        links.append(np.column_stack([known, first_with_key]))
    edges = np.concatenate(links).astype(int)
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(len(table), len(table)))
    _, components = connected_components(graph, directed=False)
    return table["image_id"].groupby(components).transform("min").to_numpy()


def stratified_group_split(
    groups: np.ndarray, labels: np.ndarray, shares: Sequence[float], seed: int, placed: np.ndarray | None = None
) -> np.ndarray:
    """Give each image a bin, so that groups stay whole and every class fills the bins in these shares.

    Groups of the rarest classes go first, each to the bin that most lacks its class. `placed` gives the bin of images
    that already have one, and -1 for the others; only the others' groups are assigned.
    """
    bins = np.full(len(groups), -1) if placed is None else placed.copy()
    is_new = bins < 0
    classes, class_of = np.unique(labels, return_inverse=True)
    filled = np.zeros((len(shares), len(classes)))  # bins x classes, in images
    np.add.at(filled, (bins[~is_new], class_of[~is_new]), 1)

    names, group_of = np.unique(groups[is_new], return_inverse=True)
    counts = np.zeros((len(names), len(classes)))  # new groups x classes, in images
    np.add.at(counts, (group_of, class_of[is_new]), 1)
    groups_per_class = (counts > 0).sum(0)
    rarest = np.where(counts > 0, groups_per_class, np.inf).argmin(1)
    shuffle = [hashlib.sha256(f"{seed} {name}".encode()).digest() for name in names]
    chosen = np.zeros(len(names), int)
    for group in sorted(range(len(names)), key=lambda group: (groups_per_class[rarest[group]], shuffle[group])):
        chosen[group] = np.argmin(filled[:, rarest[group]] / shares)
        filled[chosen[group]] += counts[group]
    bins[is_new] = chosen[group_of]
    return bins


def read_split(path: Path) -> pd.DataFrame:
    split = read_table(path, fold=int)
    check_split(split)
    return split


def number_classes(split: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """The classes in the order that every model has them, and each row's place among them."""
    labels, classes = pd.factorize(split["label"], sort=True)
    return classes.tolist(), labels


def check_split(split: pd.DataFrame) -> None:
    places = split["part"] + " " + split["fold"].astype(str)
    problems = {
        ", ".join(f"{row.image_id} ({row.part})" for row in images.itertuples())
        for column in ("lesion_id", "group")
        for _, images in split[places.groupby(split[column]).transform("nunique") > 1].groupby(column)
    }
    raise_all(
        "The split leaks: these images show one lesion or patient, but lie in different parts or folds. "
        "Mend the split column, or set split.use_given to false in params.yaml.",
        sorted(problems),
    )
