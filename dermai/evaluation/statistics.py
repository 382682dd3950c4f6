"""The paper's hypotheses, and other paired comparisons of balanced accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student_t
from scipy.stats import wilcoxon

from dermai.data.split import stratified_group_split
from dermai.evaluation.bootstrap import estimate
from dermai.evaluation.results import Results

# Fixed before any result: the mean balanced accuracy of one family minus that of another.
HYPOTHESES = {
    "Ensembles beat single models": ("ebdl", "tl"),
    "Attention helps": ("aetl", "tl"),
    "Attention ensembles beat single attention models": ("aeebdl", "aetl"),
}
BLOCKS = 20
FEWEST_TWINS = 3
COLUMNS = ["kind", "comparison", "first", "second", "value", "low", "high", "rank_biserial", "p", "p_holm", "verdict"]
COLUMNS += ["deciding_low", "deciding_high"]


def holm(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]


def signed_rank(differences: np.ndarray) -> dict[str, float]:
    """Wilcoxon's two-sided test, with its effect size from -1 to 1."""
    differences = differences.round(12)
    differences = differences[differences != 0]
    if not len(differences):
        return {"rank_biserial": 0.0, "p": 1.0}
    ranks = pd.Series(np.abs(differences)).rank().to_numpy()
    return {"rank_biserial": ranks @ np.sign(differences) / ranks.sum(), "p": wilcoxon(differences).pvalue}


def deciding_interval(gain: np.ndarray, twin_gains: Sequence[float], first: int, second: int) -> tuple[float, float]:
    """The interval of a gain between two families of `first` and `second` models, over both lesions and training runs.

    `gain` holds its bootstrap over lesions. The two heads on a backbone differ by attention and by their seeds, so
    half the variance of `twin_gains` bounds that of one training run. The two margins add as squares.
    """
    level = 1 - 0.05 / len(HYPOTHESES)  # Bonferroni
    lesions = estimate(gain, level)
    training_margin = 0.0
    if len(twin_gains) >= FEWEST_TWINS:
        variance = np.var(twin_gains, ddof=1) / 2 * (1 / first + 1 / second)
        training_margin = student_t.ppf((1 + level) / 2, len(twin_gains) - 1) * np.sqrt(variance)
    value = lesions["value"]
    below = np.hypot(value - lesions["low"], training_margin)
    above = np.hypot(lesions["high"] - value, training_margin)
    return float(value - below), float(value + above)


def comparisons(results: Results, ranking: Sequence[str]) -> pd.DataFrame:
    """The hypotheses, each ensemble against its best member on validation, and aeTL against TL by backbone."""
    # Wilcoxon's pairs are disjoint blocks of lesions. Each image adds its share of the balanced accuracy.
    blocks = stratified_group_split(results.images["group"].to_numpy(), results.labels, [1] * BLOCKS, seed=0)
    shares = 1 / np.bincount(results.labels)[results.labels] / len(set(results.labels))

    def by_block(names: Sequence[str]) -> np.ndarray:
        hits = np.mean([results.predictions[name].predicted == results.labels for name in names], axis=0)
        return np.bincount(blocks, hits * shares)

    def compare(kind: str, title: str, first: Sequence[str], second: Sequence[str]) -> dict[str, Any]:
        gain = results.mean(first, "balanced_accuracy") - results.mean(second, "balanced_accuracy")
        row: dict[str, Any] = {"kind": kind, "comparison": title, "first": " ".join(first), "second": " ".join(second)}
        row |= {**estimate(gain), **signed_rank(by_block(first) - by_block(second))}
        if kind == "hypothesis":
            low, high = deciding_interval(gain, twin_gains, len(first), len(second))
            row |= {"deciding_low": low, "deciding_high": high}
            row["verdict"] = "supported" if low > 0 else "not supported"
        return row

    backbones = {name: item.model.backbone for name, item in results.roster.items()}
    plain = {backbones[name]: name for name in results.family("tl")}
    twins = [(name, plain[backbones[name]]) for name in results.family("aetl") if backbones[name] in plain]
    scores = {name: results.resampled(name)["balanced_accuracy"][0] for name in results.roster}
    twin_gains = [scores[with_attention] - scores[without] for with_attention, without in twins]
    rows = []
    for title, (first, second) in HYPOTHESES.items():
        sides: Any = (
            list(zip(*twins, strict=True)) if first == "aetl" else [results.family(first), results.family(second)]
        )
        if sides and all(sides):
            rows.append(compare("hypothesis", title, *sides))
    for name, item in results.roster.items():
        if members := [member.name for member in item.model.members]:
            best = min(members, key=ranking.index)
            rows.append(compare("member", f"{name} against {best}", [name], [best]))
    rows += [compare("attention", f"{first} against {second}", [first], [second]) for first, second in twins]
    table = pd.DataFrame(rows, columns=COLUMNS)
    return table.assign(p_holm=holm(table["p"].to_numpy(float)))
