import numpy as np
import pandas as pd
import pytest

from dermai.evaluation.audit import cohort, find_shortcuts, likely_label_errors
from dermai.inference.decision import softmax


def manifest(seed, **columns):
    names = [f"i{number}" for number in range(600)]
    labels = np.random.default_rng(seed).choice(["mel", "nv"], 600, p=[0.3, 0.7])
    return pd.DataFrame({"image_id": names, "lesion_id": names, "label": labels, "width": "8", "height": "6"} | columns)


@pytest.mark.parametrize("seed", range(3))
def test_a_clinic_that_predicts_the_label_is_a_shortcut_and_random_sizes_are_none(seed):
    random = np.random.default_rng(seed + 10)
    table = manifest(seed, width=random.integers(100, 400, 600).astype(str))
    table["clinic"] = np.where((table["label"] == "mel") ^ (random.random(600) < 0.25), "referral", "screening")
    (shortcut,) = find_shortcuts(table)
    assert (shortcut.factor, shortcut.label, shortcut.auc) == ("clinic", "mel", pytest.approx(0.75, abs=0.07))


def test_the_cohort_counts_missing_values():
    counts = cohort(manifest(0, age=["25", "80,0", ""] * 200)).set_index(["by", "group"])["images"]
    assert counts["age"].to_dict() == {"under 30": 200, "75 and over": 200, "unknown": 200}
    assert counts["sex"].to_dict() == {"unknown": 600}


def test_swapped_labels_head_the_list_of_likely_errors():
    table = manifest(0)
    truth = (table["label"] == "nv").to_numpy(int)
    probabilities = softmax(np.random.default_rng(0).normal(size=(600, 2)) + 3 * np.eye(2)[truth])
    table.loc[:17, "label"] = np.array(["nv", "mel"])[truth[:18]]
    assert (likely_label_errors(table, probabilities, ["mel", "nv"]).index[:18] < 18).mean() > 0.7
