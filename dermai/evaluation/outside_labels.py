"""Matches the labels of outside data to a model's classes, by what they mean."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dermai.data.diagnoses import FULL_NAMES, code, malignancy, meaning
from dermai.data.sources.columns import Row
from dermai.errors import raise_all


@dataclass(frozen=True)
class LabelMatch:
    classes: dict[str, str]
    """The model's class for each label that has one. The other labels count only as benign or malignant."""
    mapped: dict[str, str]
    """For each label as it was typed, what it counts as, where that is another name."""


def model_class(label: str, classes: Sequence[str]) -> str | None:
    """The class of that name; or the one class that the label falls under."""
    by_code = {code(name): name for name in classes}
    wider = [code(label), meaning(label)]
    if meaning(label) in ("ak", "scc"):
        wider.append("akiec")  # HAM10000's class holds both
    if meaning(label) == "akiec":
        wider.append("ak")
    for name in filter(None, wider):
        alike = [own for own in classes if meaning(own) == name]
        if name in by_code or len(alike) == 1:
            return by_code.get(name) or alike[0]
    return by_code.get(malignancy(label))


def knows_malignancy(classes: Sequence[str]) -> bool:
    return set(map(malignancy, classes)) == {"benign", "malignant"}


def match_labels(rows: Sequence[Row], classes: Sequence[str]) -> LabelMatch:
    """Refuses labels that the model cannot be scored on. It opens no image, so the answer comes at once."""
    matched = {}
    mapped = {}
    unknown: Counter[str] = Counter()
    for row in filter(lambda row: "label" in row.values, rows):
        label = row.values["label"]
        coarse = row.values["malignancy"]
        if name := model_class(label, classes) or (
            coarse and meaning(label) not in FULL_NAMES and model_class(coarse, classes)
        ):
            matched[label] = name
        elif not (coarse and knows_malignancy(classes)):
            unknown[label] += 1
        if (typed := row.values["typed_label"]) != name:
            mapped[typed] = name or f"{coarse} only"
    raise_all(
        f"The model knows only {', '.join(classes)}. Rename these classes with --map OLD=NEW, or leave them out with "
        "--where 'label!=NAME':",
        [f"{label!r} ({count} images)" for label, count in unknown.most_common()],
    )
    return LabelMatch(matched, dict(sorted(mapped.items())))
