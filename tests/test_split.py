import tracemalloc
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from support import SHARED, make_split, needs_shared

from dermai.data.augmentation import COPY, random_view
from dermai.data.copies import plan_copies
from dermai.data.duplicates import describe, find_duplicates
from dermai.data.generated import generate
from dermai.data.images import encode_jpeg
from dermai.data.pack import Pack, write_pack
from dermai.data.row_cache import cached_rows
from dermai.data.split import check_split
from dermai.errors import InputError
from dermai.evaluation.leakage import protocol_masks


def random_table(seed, lesions=400):
    random = np.random.default_rng(seed)
    lesion = np.repeat(np.arange(lesions), random.integers(1, 4, lesions))
    label = random.choice(["a", "b", "c"], lesions, p=[0.7, 0.2, 0.1])[lesion]
    names = [f"i{index}" for index in range(len(lesion))]
    return pd.DataFrame(
        {"image_id": names, "lesion_id": [f"l{n}" for n in lesion], "label": label, "pixel_hash": names}
    )


@pytest.mark.parametrize("seed", range(5))
def test_split_is_grouped_stratified_and_repeatable(seed):
    table = random_table(seed)
    table.loc[len(table) - 1, "pixel_hash"] = table.loc[0, "pixel_hash"]
    split = make_split(table, 0.2, 5, 0)
    assert (split.groupby("lesion_id")["fold"].nunique() == 1).all()
    assert split["fold"].iloc[0] == split["fold"].iloc[-1]
    counts = pd.crosstab(split["label"], split["fold"])
    assert (counts[-1] - 0.2 * counts.sum(axis=1)).abs().max() <= 4
    assert np.ptp(counts.drop(columns=-1), axis=1).max() <= 6
    shuffled = make_split(table.sample(frac=1, random_state=0).reset_index(drop=True), 0.2, 5, 0)
    assert shuffled.set_index("image_id")["fold"].to_dict() == split.set_index("image_id")["fold"].to_dict()
    assert make_split(table.assign(lesion_id="x" + table["lesion_id"].str[::-1]), 0.2, 5, 0)["fold"].equals(
        split["fold"]
    )
    assert make_split(table, 0.2, 3, 0)["part"].equals(split["part"])
    assert not make_split(table, 0.2, 5, 1)["part"].equals(split["part"])


def test_patients_stay_together():
    table = random_table(0)
    table["patient_id"] = table["lesion_id"].str[-2:]
    assert (make_split(table, 0.2, 5, 0).groupby(table["patient_id"])["fold"].nunique() == 1).all()


def test_a_duplicate_moves_only_its_own_lesion():
    table = random_table(0)
    before = make_split(table, 0.2, 5, 0)
    pair = before.groupby("part").first()
    after = make_split(table, 0.2, 5, 0, [tuple(pair["image_id"])])
    assert after[after["lesion_id"].isin(pair["lesion_id"])]["fold"].nunique() == 1
    assert after[after["fold"] != before["fold"]]["lesion_id"].nunique() == 1


def test_a_given_split_is_honoured_and_checked():
    table = random_table(0)
    table["part"] = np.where(table["lesion_id"].str.endswith("7"), "test", "train")
    assert make_split(table, 0.2, 5, 0)["part"].tolist() == table["part"].tolist()
    second = table.index[table["lesion_id"].duplicated() & (table["part"] == "train")][0]
    table.loc[second, "part"] = "test"
    with pytest.raises(InputError, match=rf"i{second} \(test\)"):
        make_split(table, 0.2, 5, 0)


def test_a_lesion_in_two_folds_stops_the_run():
    split = make_split(random_table(0), 0.2, 5, 0)
    split.loc[split.index[split["lesion_id"].duplicated()][0], "fold"] = 9
    with pytest.raises(InputError, match="leaks"):
        check_split(split)


def test_a_class_too_small_is_named():
    table = random_table(0)
    table.loc[table["lesion_id"].isin(["l0", "l1"]), "label"] = "rare"
    with pytest.raises(InputError, match=r"(?s)--map OLD=NEW.*'rare' has"):
        make_split(table, 0.2, 5, 0)


@pytest.mark.parametrize("cap", [None, 100, 0])
def test_copies_balance_up_to_the_cap(cap):
    table = random_table(0)
    plan, sizes = plan_copies(table, cap, 0), table["label"].value_counts()
    totals = pd.concat([table["label"], plan["label"]]).value_counts()
    assert totals.to_dict() == sizes.clip(lower=sizes.max() if cap is None else cap).to_dict()
    assert plan["image_id"].is_unique
    assert plan["label"].tolist() == table.set_index("image_id").loc[plan["parent_id"], "label"].tolist()


def test_copies_come_in_all_eight_orientations():
    pixels = np.zeros((60, 80, 3), np.uint8)
    pixels[12:20, 42:50] = 200
    places = set()
    for seed in range(80):
        row, column = (
            np.argwhere(random_view(pixels, 40, np.random.default_rng(seed), COPY)[..., 0] > 100).mean(0) - 19.5
        )
        places.add((row > 0, column > 0, abs(row) > abs(column)))
    assert len(places) == 8


def test_only_the_papers_protocol_tests_on_copies_of_training_images():
    split = make_split(random_table(0), 0.2, 5, 0)
    parents = np.r_[np.arange(len(split)), np.repeat(np.flatnonzero(split["part"] == "train"), 2)]
    overlaps = {}
    for protocol in ("lesion", "image", "paper"):
        trains, held_out = protocol_masks(split, parents, protocol, 0.2, 0)
        assert not (trains & held_out).any()
        assert set(split["part"][parents[trains | held_out]]) == {"train"}
        units = split["lesion_id"].to_numpy()[parents], parents
        overlaps[protocol] = [bool(set(unit[trains]) & set(unit[held_out])) for unit in units]
    assert overlaps == {"lesion": [False, False], "image": [True, False], "paper": [True, True]}


def test_the_search_keeps_under_30_kilobytes_for_each_image_whatever_its_size():
    """So 100,000 images fit in 3 GB. This counts all that stays allocated, also behind a view of a larger array."""
    noise = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    pixels = noise.repeat(20, axis=0).repeat(20, axis=1)
    tracemalloc.start()
    descriptions = [describe(pixels) for _ in range(20)]
    held = tracemalloc.get_traced_memory()[0] / len(descriptions)
    tracemalloc.stop()
    assert len(descriptions[0].points) > 150
    assert descriptions[0].descriptors.nbytes < held < 30_000


def duplicates_among(folder, images):
    rows = (({"image_id": name, "lesion_id": name}, content) for name, content in images.items())
    write_pack(folder, rows, ["image_id", "lesion_id"])
    with chdir(folder):
        found = find_duplicates(Pack(folder))
    return {frozenset(pair) for pair in found[found["confident"]][["image_a", "image_b"]].to_numpy()}


def test_rotated_photos_of_one_lesion_are_found_without_ids(tmp_path):
    images = {row["image_id"]: encode_jpeg(pixels) for row, pixels in generate(40)}
    same = {frozenset((a, b)) for a in images for b in images if a != b and a[:-2] == b[:-2]}
    found = duplicates_among(tmp_path, images)
    assert found <= same
    assert len(found) > 0.7 * len(same)


@needs_shared
def test_confirmed_ham10000_pairs_are_found(tmp_path):
    pairs = {frozenset(pair) for pair in pd.read_csv(SHARED / "same_lesion_pairs.csv").to_numpy()}
    paths = {path.stem: path for path in sorted((SHARED / "ham10000").rglob("*.jpg"))}
    names = sorted({*list(paths)[::40], *(name for pair in pairs for name in pair)})
    assert len(duplicates_among(tmp_path, {name: paths[name].read_bytes() for name in names}) & pairs) >= 14


def test_only_new_rows_are_computed_unless_the_code_changed_or_the_cache_is_damaged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def computed(keys, stamp="one"):
        asked = []

        def compute(position):
            asked.append(keys[position])
            return (ord(keys[position]),)

        rows = cached_rows("Letters", stamp, keys, np.dtype([("code", int)]), compute)
        assert rows["code"].tolist() == list(map(ord, keys))
        return "".join(sorted(asked))

    assert [computed(list(keys)) for keys in ("abc", "dca", "ad", "")] == ["abc", "d", "", ""]
    assert computed(list("ad"), stamp="two") == "ad"
    (tmp_path / ".dermai/rows/letters.npz").write_bytes(b"PK\3\4 cut off")
    assert computed(list("ad"), stamp="two") == "ad"
