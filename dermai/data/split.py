"""Splits images into a test part and folds, keeping every group of related images on one side."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dermai.data.tables import read_table
from dermai.errors import InputError, raise_all

TEST_FOLD = -1
GROUPING_COLUMNS = ("lesion_id", "patient_id", "pixel_hash")
Pairs = Sequence[tuple[str, str]]


def find_groups(table: pd.DataFrame, pairs: Pairs = ()) -> np.ndarray:
    """Images linked by lesion, patient, equal pixels or `pairs` get one name: their first image id.

    Lesion ids differ between the copies of a data set, and the split must not.
    """
    rows = pd.Series(np.arange(len(table)), table["image_id"].to_numpy())
    links = [np.array([(rows[first], rows[second]) for first, second in pairs], int).reshape(-1, 2)]
    for column in table.columns.intersection(GROUPING_COLUMNS):
        keys = table[column].to_numpy()
        known = rows[keys != ""]
        links.append(np.column_stack([known, known.groupby(keys[keys != ""]).transform("first")]))
    edges = np.concatenate(links).astype(int)
    _, components = connected_components(coo_array((np.ones(len(edges)), tuple(edges.T)), (len(table),) * 2), False)
    return table["image_id"].groupby(components).transform("min").to_numpy()


def stratified_group_split(groups: np.ndarray, labels: np.ndarray, shares: Sequence[float], seed: int) -> np.ndarray:
    """Give each image a bin, so that groups stay whole and every class fills the bins in these shares."""
    names, group_of = np.unique(groups, return_inverse=True)
    classes, class_of = np.unique(labels, return_inverse=True)
    counts = np.zeros((len(names), len(classes)))
    np.add.at(counts, (group_of, class_of), 1)
    rarest = np.where(counts > 0, (counts > 0).sum(0), np.inf).argmin(1)
    rarity = (counts > 0).sum(0)[rarest]
    shuffle = [hashlib.sha256(f"{seed} {name}".encode()).digest() for name in names]
    filled, bins = np.zeros((len(shares), len(classes))), np.zeros(len(names), int)
    for group in sorted(range(len(names)), key=lambda group: (rarity[group], shuffle[group])):
        bins[group] = np.argmin(filled[:, rarest[group]] / shares)
        filled[bins[group]] += counts[group]
    return bins[group_of]


def make_split(table: pd.DataFrame, test_share: float, folds: int, seed: int, duplicates: Pairs = ()) -> pd.DataFrame:
    """The test part depends on neither `folds` nor, but for the lesions they name, on `duplicates`."""
    groups, labels = find_groups(table), table["label"].to_numpy()
    if len(set(labels)) < 2:
        raise InputError(f"Every image is labelled {labels[0]!r}. Training needs two classes or more.")
    given = "part" in table and (table["part"] == "test").any()
    if given:
        is_test = (table["part"] == "test").to_numpy()
    else:
        is_test = stratified_group_split(groups, labels, [1 - test_share, test_share], seed) == 1
    split = table[["image_id", "lesion_id", "label"]].assign(part=np.where(is_test, "test", "train"), fold=TEST_FOLD)
    split["group"] = find_groups(table, duplicates)
    if given:
        check_split(split)
    split.loc[~is_test, "fold"] = stratified_group_split(groups[~is_test], labels[~is_test], [1] * folds, seed)
    # A merged group is named after one of the groups in it, and the others move to that one's place.
    places = split[["part", "fold"]].groupby(groups).first()
    split[["part", "fold"]] = places.loc[split["group"]].set_axis(split.index)
    check_split(split)
    _check_class_sizes(split, folds)
    return split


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
        "Mend or remove the split column.",
        sorted(problems),
    )


def _check_class_sizes(split: pd.DataFrame, folds: int) -> None:
    counts = split[split["part"] == "train"].groupby("label")["group"].nunique().reindex(split["label"].unique())
    raise_all(
        f"Each class needs {folds} separate lesions or patients in the training part, one for each fold. "
        "Lower split.folds in params.yaml, add images, or merge or remove the class.",
        [f"{name!r} has {count:.0f}" for name, count in counts.fillna(0).sort_index().items() if count < folds],
    )
