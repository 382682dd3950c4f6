"""Gives each image its part and fold. An image that has a place keeps it, and only new groups are assigned."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dermai.config import Split
from dermai.data.diagnoses import fold as fold_text
from dermai.data.places import GROUP_KEYS, IMAGE_KEYS, fold_column, keys_of, look_up, no_places
from dermai.data.split import RESERVED_FOLD, TEST_FOLD, Pairs, check_split, find_groups, stratified_group_split
from dermai.errors import InputError, raise_all, some_of

OPEN, TRAIN, TEST = -1, 0, 1
MIN_GROUPS = 2  # one to learn a class from while the other is held out
START_AFRESH = "`dermai init --new-split` starts afresh, after which earlier models' test scores no longer compare."


@dataclass(frozen=True)
class Placement:
    split: pd.DataFrame
    remarks: list[str]
    """What changed since the last split, and why."""


def place_images(
    table: pd.DataFrame, settings: Split, duplicates: Pairs = (), places: pd.DataFrame | None = None
) -> Placement:
    """`table` is a manifest, and `places` the record of earlier splits.

    The test part depends neither on the number of folds nor, but for the lesions that they name, on `duplicates`.
    """
    if table["label"].nunique() < 2:
        raise InputError(f"Every image is labelled {table['label'].iloc[0]!r}. Training needs two classes or more.")
    table = table.assign(source=table.get("source", ""), group=find_groups(table, duplicates))
    split = _split_afresh(table, settings) if places is None or places.empty else _split(table, settings, places)
    _check_sizes(split, settings.folds)
    return Placement(split, [] if places is None else _remarks(table, split, settings, places))


def _split_afresh(table: pd.DataFrame, settings: Split) -> pd.DataFrame:
    return _split(table, settings, no_places())


def _split(table: pd.DataFrame, settings: Split, places: pd.DataFrame) -> pd.DataFrame:
    keys = keys_of(table)
    held_out = held_out_rows(table, settings.hold_out)
    earlier = look_up(places, keys, IMAGE_KEYS, "part").map({"train": TRAIN, "test": TEST})
    if held_out.any() and (earlier[held_out] == TRAIN).mean() > 0.5:
        raise InputError(
            f"split.hold_out: {settings.hold_out} was trained on, so it cannot be tested on. {START_AFRESH}"
        )
    # A new photo of a lesion or patient whose other photos were removed follows them.
    has_relatives = earlier.groupby(table["group"]).transform("count") > 0
    departed = look_up(places, keys, GROUP_KEYS, "part").map({"train": TRAIN, "test": TEST})
    earlier = earlier.fillna(departed.mask(has_relatives))

    # Where a group's members disagree, training wins: what was trained on never becomes test data.
    earlier = earlier.groupby(table["group"]).transform("min")
    wished = _wished_parts(table, settings, held_out).groupby(table["group"]).transform("min")
    known = earlier.fillna(wished)
    if not settings.hold_out:  # a source's own split may move a test image into training
        known = known.mask(wished == TRAIN, TRAIN)
    parts = _assign_new(table, known, [1 - settings.test_share, settings.test_share], settings.seed)

    training = table[parts == TRAIN]
    known_folds = _earlier_folds(table, settings, places, keys)[training.index]
    folds = pd.Series(TEST_FOLD, table.index)
    folds[training.index] = _assign_new(training, known_folds, [1] * settings.folds, settings.seed)
    # New groups were assigned without the duplicates. Those that they join move to the place of their first image.
    folds = table["group"].map(folds.set_axis(table["image_id"]))
    if settings.hold_out:
        folds[(folds == TEST_FOLD) & (wished != TEST)] = RESERVED_FOLD
    names = folds.map({TEST_FOLD: "test", RESERVED_FOLD: "reserved"}).fillna("train")
    split = table[["image_id", "lesion_id", "label"]].assign(part=names, fold=folds, group=table["group"])
    check_split(split)
    return split


def held_out_rows(table: pd.DataFrame, name: str | None) -> pd.Series:
    """The images of the source or clinic that has this name, or that alone has it in its name."""
    if not name:
        return pd.Series(False, table.index)
    columns = table[table.columns.intersection(["source", "clinic"])]
    names = sorted(set(columns.to_numpy().ravel()) - {""})
    exact = [item for item in names if fold_text(item) == fold_text(name)]
    matches = exact or [item for item in names if fold_text(name) in fold_text(item)]
    if len(matches) != 1:
        raise InputError(f"split.hold_out: {name!r} must name one of these sources and clinics: {'; '.join(names)}")
    return (columns == matches[0]).any(axis=1)


def _wished_parts(table: pd.DataFrame, settings: Split, held_out: pd.Series) -> pd.Series:
    """What `split.hold_out` or a source's own split column asks for, and NaN where nothing does."""
    if settings.hold_out:
        return held_out.groupby(table["group"]).transform("any").map({True: TEST, False: TRAIN})
    wished = pd.Series(np.nan, table.index)
    if "part" in table and settings.use_given:
        for _, rows in table.groupby("source"):
            if (rows["part"] == "test").any():
                check_split(rows.assign(fold=0))
                wished[rows.index] = rows["part"].map({"test": TEST, "train": TRAIN})
    return wished


def _earlier_folds(table: pd.DataFrame, settings: Split, places: pd.DataFrame, keys: pd.DataFrame) -> pd.Series:
    """Each group's fold so far: the one that most of its images had."""
    column = fold_column(settings.folds)
    folds = look_up(places, keys, IMAGE_KEYS, column).astype(float)
    if column not in places and not places.empty:  # another preset's folds start as those of a new workspace would
        folds = _split_afresh(table, settings)["fold"].where(lambda fold: fold >= 0)
    votes = pd.DataFrame({"group": table["group"], "fold": folds}).dropna().groupby(["group", "fold"]).size()
    commonest = votes.sort_values(kind="stable").reset_index().groupby("group")["fold"].last()
    return table["group"].map(commonest).astype(float)


def _assign_new(table: pd.DataFrame, known: pd.Series, shares: list[float], seed: int) -> pd.Series:
    """Fill in the unknown bins, source by source, so that one source's split does not depend on the others."""
    bins = known.fillna(OPEN).astype(int)
    for source, rows in table.groupby("source", sort=False):
        placed = bins[rows.index].to_numpy()
        bins[rows.index] = stratified_group_split(find_groups(rows), rows["label"].to_numpy(), shares, seed, placed)
        # An image that recurs in a later source follows this one.
        followed = table["group"].map(bins[table["source"] == source].groupby(rows["group"]).first())
        bins = bins.mask((bins == OPEN) & followed.notna(), followed).astype(int)
    return bins


def _check_sizes(split: pd.DataFrame, folds: int) -> None:
    training = split[split["part"] == "train"]
    counts = training.groupby("label")["group"].nunique().reindex(split["label"].unique(), fill_value=0)
    raise_all(
        f"Each class needs {MIN_GROUPS} separate lesions or patients in the training part. Add images, merge the class "
        "into another with --map OLD=NEW, or leave it out with --where 'label!=NAME'.",
        [f"{name!r} has {count}" for name, count in counts.sort_index().items() if count < MIN_GROUPS],
    )
    if training["fold"].nunique() < folds:
        raise InputError(
            f"There are too few lesions for {folds} folds. Lower split.folds in params.yaml, or add images."
        )
    if not (split["part"] == "test").any():
        raise InputError(f"No image is left in the test part. Add images. {START_AFRESH}")


def _remarks(table: pd.DataFrame, split: pd.DataFrame, settings: Split, places: pd.DataFrame) -> list[str]:
    keys = keys_of(table)
    part_before = look_up(places, keys, IMAGE_KEYS, "part")
    if part_before.isna().all():
        return []
    fold_before = look_up(places, keys, IMAGE_KEYS, fold_column(settings.folds)).astype(float)
    is_training = split["part"] == "train"
    is_new = part_before.isna()
    wished = _wished_parts(table, settings, held_out_rows(table, settings.hold_out))
    left_test = (part_before == "test") & is_training
    is_linked = (part_before == "train").groupby(table["group"]).transform("any")
    changed_fold = is_training & fold_before.notna() & (fold_before != split["fold"])
    kept_from_test = is_training & (wished == TEST)
    changes = {
        "left the test part: a lesion, patient or duplicate now links them to training images": left_test & is_linked,
        "left the test part: the source's own split now trains on them": left_test & ~is_linked,
        "changed fold, to join images that are now linked to them": changed_fold,
        "are meant for testing but stay in training: they or linked images were trained on": kept_from_test,
        "of the earlier test part are set aside while split.hold_out is set": split["part"] == "reserved",
    }
    remarks = [
        f"{(~is_new).sum():,} images were placed before, and split.seed and split.test_share do not move them. "
        f"Of {is_new.sum():,} new images, {(is_new & ~is_training).sum():,} go to the test part."
    ]
    for reason, rows in changes.items():
        if rows.any():
            remarks.append(f"{rows.sum():,} images {reason}: {some_of(split['image_id'][rows])}.")
    return remarks
