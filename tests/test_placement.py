"""The split stays put while the data grows and is corrected."""

import numpy as np
import pandas as pd
import pytest
from support import make_split
from test_split import random_table

from dermai.config import Split
from dermai.data.placement import place_images
from dermai.data.places import no_places, read_places, with_split
from dermai.data.tables import write_table
from dermai.errors import InputError


class History:
    """A workspace's record of places, through its file."""

    def __init__(self, folder):
        self.path = folder / "places.csv"
        write_table(self.path, no_places())

    def split(self, table, duplicates=(), folds=5, **more):
        table, places = table.reset_index(drop=True), read_places(self.path)
        rules = Split(seed=0, test_share=0.2, folds=folds, find_duplicates=True, **more)
        placement = place_images(table, rules, duplicates, places)
        write_table(self.path, with_split(places, table, placement.split, folds))
        self.remarks = " ".join(placement.remarks)
        return placement.split.set_index("image_id")


def more_images(seed, lesions, **columns):
    table = random_table(seed, lesions).assign(**columns)
    return table.assign(**{name: f"{seed}-" + table[name] for name in ("image_id", "lesion_id", "pixel_hash")})


@pytest.mark.parametrize("seed", range(8))
def test_random_revisions_move_only_what_a_link_forces(seed, tmp_path):
    random, history = np.random.default_rng(seed), History(tmp_path)
    table, pairs, removed = random_table(seed, 150).assign(patient_id=""), [], []
    last = history.split(table)
    for step in range(1, 16):
        action, rows = (
            random.choice(["add", "relabel", "remove", "restore", "patient", "duplicate"]),
            random.choice(len(table), 4, False),
        )
        if action == "add":
            table = pd.concat([table, more_images(step, 12, patient_id="")], ignore_index=True)
        elif action == "relabel":
            table.loc[rows, "label"] = random.choice(list("abc"), 4)
        elif action == "remove":
            removed.append(table.loc[rows])
            table = table.drop(rows).reset_index(drop=True)
        elif action == "restore" and removed:
            table = pd.concat([table, removed.pop()], ignore_index=True)
        elif action == "patient":
            table.loc[rows, "patient_id"] = f"p{step}"
        elif action == "duplicate":
            pairs.append(tuple(table["image_id"][rows[:2]]))
        now = history.split(table, [pair for pair in pairs if set(pair) <= set(table["image_id"])])

        before = last.reindex(now.index).dropna()
        after = now.loc[before.index]
        assert (now.groupby("group")["fold"].nunique() == 1).all()
        assert not ((before["part"] == "train") & (after["part"] == "test")).any()
        moved = before["fold"] != after["fold"]
        was_divided = before["fold"].groupby(after["group"]).transform("nunique") > 1
        assert not (moved & ~was_divided).any()
        assert moved.any() == any(words in history.remarks for words in ("left the test part", "changed fold"))
        last = now.combine_first(last)


def test_new_groups_keep_the_class_shares(tmp_path):
    history, table = History(tmp_path), random_table(0, 100)
    for seed in range(1, 20):
        table = pd.concat([table, more_images(seed, 15)])
        split = history.split(table)
    assert (split["part"] == "test").groupby(split["label"]).mean().tolist() == pytest.approx([0.2] * 3, abs=0.03)


def test_a_renamed_or_resaved_image_and_a_new_photo_of_a_removed_lesion_keep_the_place(tmp_path):
    history, table = History(tmp_path), random_table(0)
    before = history.split(table)
    assert (
        history.split(table.assign(image_id="new" + table["image_id"].str[::-1]))["fold"].tolist()
        == before["fold"].tolist()
    )
    assert history.split(table.assign(pixel_hash="q" + table["pixel_hash"]))["fold"].equals(before["fold"])
    retaken = table.assign(image_id="r" + table["image_id"].str[::-1], pixel_hash="r" + table["pixel_hash"])
    assert history.split(retaken)["part"].tolist() == before["part"].tolist()


def test_another_number_of_folds_keeps_the_test_part_and_both_sets_of_folds(tmp_path):
    history, table = History(tmp_path), random_table(0)
    five = history.split(table)
    assert history.split(table, folds=10)["fold"].tolist() == make_split(table, 0.2, 10, 0)["fold"].tolist()
    assert history.split(table)["fold"].equals(five["fold"])


def test_a_source_is_split_alike_alone_and_beside_another():
    first, second = random_table(0).assign(source="first"), more_images(1, 100, source="second")
    joined = make_split(pd.concat([first, second], ignore_index=True), 0.2, 5, 0)
    assert joined["fold"].tolist() == [
        fold for table in (first, second) for fold in make_split(table, 0.2, 5, 0)["fold"]
    ]


def test_a_held_out_clinic_is_the_test_part_unless_it_was_trained_on(tmp_path):
    history, first = History(tmp_path), random_table(0).assign(source="first", clinic="")
    both = pd.concat([first, more_images(1, 100, source="second", clinic="Hospital of Elsewhere")], ignore_index=True)
    assert (make_split(both, 0.2, 5, 0, hold_out="elsewhere")["part"] == "test").equals(both["source"] == "second")
    before = history.split(first)
    parts = history.split(both, hold_out="second")["part"]
    assert parts[before.index].equals(before["part"].replace("test", "reserved"))
    assert set(parts.drop(before.index)) == {"test"}
    with pytest.raises(InputError, match="--new-split"):
        history.split(both, hold_out="first")


def test_a_given_split_cannot_move_trained_images_into_the_test_part(tmp_path):
    history, table = History(tmp_path), random_table(0)
    before = history.split(table)
    after = history.split(table.assign(part=np.where(table["lesion_id"].str[-1] < "5", "test", "train")))
    assert set(after["part"][before["part"] == "train"]) == {"train"}
    assert "stay in training" in history.remarks


def test_a_damaged_record_stops_the_split(tmp_path):
    history = History(tmp_path)
    history.split(random_table(0))
    history.path.write_text(history.path.read_text().replace(",test,", ",te", 1))
    with pytest.raises(InputError, match="git checkout"):
        history.split(random_table(0))
