"""Before trusting a score: who is in a data set, what gives its labels away, and which of them look wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dermai import scores
from dermai.data.split import find_groups, stratified_group_split

MISSING = "unknown"
MOST_GROUPS = 20
AGE_BANDS = {"under 30": 30, "30 to 44": 45, "45 to 59": 60, "60 to 74": 75, "75 and over": np.inf}
COHORT = ("label", "source", "clinic", "sex", "age", "skin_type")
ALWAYS_SHOWN = ("sex", "age", "skin_type")
SHORTCUT_AUC = 0.6
FEWEST_IMAGES = 10


@dataclass(frozen=True)
class Shortcut:
    factor: str
    label: str
    auc: float

    def __str__(self) -> str:
        return (
            f"{self.factor.capitalize()} alone tells {self.label} from the rest with an AUC of {self.auc:.2f}. "
            "A model can learn that instead of the lesion, and score well here but not elsewhere."
        )


def subgroup_of(table: pd.DataFrame, column: str) -> pd.Series:
    """Each row's subgroup, as an ordered category: ages in bands, rare values joined, and missing ones last."""
    values = table.get(column, pd.Series("", table.index))
    if column == "age":
        years = pd.to_numeric(values.str.replace(",", "."), errors="coerce")
        groups = pd.cut(years, [-np.inf, *AGE_BANDS.values()], right=False, labels=list(AGE_BANDS))
    elif column == "label":
        return values.astype("category")
    else:
        if column not in ("source", "clinic", "skin_type"):
            values = values.str.lower()
        values = values.mask(values.str.lower().isin(["", MISSING, "unk"]))
        is_common = values.isin(values.value_counts().index[:MOST_GROUPS])
        groups = values.where(is_common | values.isna(), "others").astype("category")
    return groups.cat.add_categories([MISSING]).fillna(MISSING)


def cohort(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each `by` and `group`, with its images and lesions."""
    rows = []
    for column in COHORT:
        if column in table or column in ALWAYS_SHOWN:
            for group, images in table.groupby(subgroup_of(table, column), observed=True):
                rows.append(
                    {"by": column, "group": group, "images": len(images), "lesions": images["lesion_id"].nunique()}
                )
    return pd.DataFrame(rows)


def find_shortcuts(table: pd.DataFrame) -> list[Shortcut]:
    """Facts beside the lesion that predict a class, by cross-validation over lesions. For each, its best class."""
    factors = {name.replace("_", " "): table[name] for name in ("source", "clinic", "image_type") if name in table}
    factors["image size"] = table["width"] + "x" + table["height"]
    folds = stratified_group_split(find_groups(table), table["label"].to_numpy(), [1] * 5, seed=0)
    shortcuts = []
    for factor, values in factors.items():
        found = []
        for label in table["label"].unique() if values.nunique() > 1 else ():
            is_label = table["label"] == label
            fewest = min(is_label.sum(), (~is_label).sum())
            auc = _auc_from(values, is_label, folds)
            if fewest >= FEWEST_IMAGES and auc >= max(SHORTCUT_AUC, 0.5 + fewest**-0.5):  # three standard errors
                found.append((round(auc, 6), -is_label.sum(), Shortcut(factor, label, auc)))
        if found:
            shortcuts.append(max(found, key=lambda item: item[:2])[2])
    return shortcuts


def _auc_from(values: pd.Series, is_label: pd.Series, folds: np.ndarray) -> float:
    """Each image is scored by how much commoner the class is among the other folds' images with the same value."""
    excess_of = np.zeros(len(values))
    for fold in np.unique(folds):
        others = is_label[folds != fold]
        excess = (others - others.mean()).groupby(values[folds != fold])
        excess_of[folds == fold] = values[folds == fold].map(excess.sum() / (excess.size() + 1)).fillna(0)
    return scores.auc(is_label.to_numpy(), excess_of)


def likely_label_errors(images: pd.DataFrame, probabilities: np.ndarray, classes: Sequence[str]) -> pd.DataFrame:
    """Images by how little out-of-fold `probabilities` believe their label, the least first.

    A rare class gets low probabilities even where it is right, so each is set against the root of its class's share.
    """
    labels = pd.Index(classes).get_indexer(images["label"])
    on_label = probabilities[np.arange(len(labels)), labels]
    shares = np.bincount(labels)[labels] / len(labels)
    table = images[["image_id", "lesion_id", "label"]].assign(
        likeliest=np.array(classes)[probabilities.argmax(1)], label_probability=on_label
    )
    table = table.iloc[np.argsort(on_label / np.sqrt(shares), kind="stable")]
    return table[table["likeliest"] != table["label"]]
