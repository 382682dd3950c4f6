"""Judges a model's result on outside data against its own validation figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

FEWEST_LESIONS = 10
CLEAR_DROP = 0.1
SURE_DROP = 0.03
"""A drop counts if it is clear, or if it is this large and the interval rules out chance."""
CHANCE_AUC = 0.6
LEAST_COVERAGE = 0.9

Word = Literal["fails", "too-few", "weaker", "holds"]
ORDER: tuple[Word, ...] = ("fails", "too-few", "weaker", "holds")


@dataclass(frozen=True)
class Verdict:
    word: Word
    reason: str


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """How one class was told from the rest."""

    name: str
    cases: int
    others: int
    """Both in lesions."""
    scores: Mapping[str, Mapping[str, float]]
    """`sensitivity`, `specificity`, `auc` and `coverage`, where they are defined, each with its interval."""
    validation: Mapping[str, float]
    floor: float


def judge(evidence: list[Evidence]) -> Verdict:
    """The worst of the classes' verdicts."""
    verdicts = [_judge(item) for item in evidence]
    word = min((verdict.word for verdict in verdicts), key=ORDER.index)
    return Verdict(word, " ".join(verdict.reason for verdict in verdicts if verdict.word == word))


def _judge(item: Evidence) -> Verdict:
    def figure(metric: str) -> str:
        score = item.scores[metric]
        own = f", against {item.validation[metric]:.2f} on validation" if metric in item.validation else ""
        title = "AUC" if metric == "auc" else metric
        return f"{title} is {score['value']:.2f} ({score['low']:.2f} to {score['high']:.2f}){own}"

    def has_dropped(metric: str) -> bool:
        score = item.scores[metric]
        drop = item.validation[metric] - score["value"]
        return drop >= CLEAR_DROP or (drop >= SURE_DROP and score["high"] < item.validation[metric])

    has_enough = min(item.cases, item.others) >= FEWEST_LESIONS
    sensitivity = item.scores.get("sensitivity")
    # With few cases, only an interval that lies wholly below the floor is a failure.
    if sensitivity and sensitivity["value" if item.cases >= FEWEST_LESIONS else "high"] < item.floor:
        return Verdict(
            "fails", f"For {item.name}, {figure('sensitivity')}. That is below the floor of {item.floor:.2f}."
        )
    if not has_enough:
        counts = f"{item.cases} lesions of {item.name} and {item.others} others"
        return Verdict("too-few", f"There are {counts}, and a verdict needs {FEWEST_LESIONS} of each.")
    is_guessing = item.scores["sensitivity"]["value"] + item.scores["specificity"]["value"] < 1.1
    if item.scores["auc"]["value"] < CHANCE_AUC or is_guessing:
        return Verdict(
            "fails", f"For {item.name}, it does little better than chance: {figure('auc')}; {figure('specificity')}."
        )
    dropped = [
        metric for metric in ("sensitivity", "specificity", "auc") if metric in item.validation and has_dropped(metric)
    ]
    if item.floor and "coverage" in item.scores and item.scores["coverage"]["value"] < LEAST_COVERAGE:
        dropped.append("coverage")
    shown = "; ".join(map(figure, dropped or ["sensitivity", "specificity"]))
    return Verdict("weaker" if dropped else "holds", f"For {item.name}, {shown}.")
