"""Writes the tables of docs/results.md and README.md from finished workspaces.

    python scripts/write_results.py QUICK BEST HUB CONFIRMED_PAIRS.csv

The first three are workspaces of those presets on HAM10000. measure_clinics.py must have run for `OUTSIDE_MODELS`,
measure_steadiness.py for `compact`, and in HUB the leakage and training-size studies. The file lists known duplicates.
A table stands between `<!-- NAME -->` and `<!-- end -->`, and the function of that name gives its rows.
"""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

REPOSITORY = Path(__file__).parent.parent
QUICK, BEST, HUB, CONFIRMED_PAIRS = map(Path, sys.argv[1:])
OUTSIDE_MODELS = {
    "`quick`": (QUICK, "tl-dinov2_small"),
    "`best`: `tuned`": (BEST, "tuned"),
    "`best`: `compact`": (BEST, "compact"),
}
HEADLINE_MODELS = OUTSIDE_MODELS | {"`hub`: `tuned`": (HUB, "tuned")}
CLINICS = ("ISIC 2017", "Barcelona", "London")
PROTOCOLS = {"lesion": "By lesion", "image": "By image (**leaky**)", "paper": "The paper's (**leaky**)"}
PAPER_ACCURACIES = {"TL": 0.953, "aeTL": 0.983, "EBDL": 0.995, "aeEBDL": 0.996}

Rows = Iterator[dict[str, Any]]


def read(workspace: Path, name: str, *index: str) -> Any:
    table = pd.read_csv(workspace / f"{name}.csv")
    return table.set_index(list(index)).sort_index() if index else table


def interval(row: Mapping[str, float], form: str = ".3f") -> str:
    return f"{row['value']:{form}} ({row['low']:{form}} to {row['high']:{form}})"


def outside(clinic: str, workspace: Path, model: str) -> Any:
    return json.loads((workspace / "measured" / clinic / model / "result.json").read_text())


def test_scores() -> Rows:
    for title, (workspace, model) in HEADLINE_MODELS.items():
        overall = read(workspace, "reports/tables/intervals", "model", "metric").loc[model]
        melanoma = read(workspace, "reports/tables/per_class", "model", "class", "metric").loc[model, "mel"]
        yield {
            "Model": title,
            "Balanced accuracy": interval(overall.loc["balanced_accuracy"]),
            "Macro AUC": interval(overall.loc["auc"]),
            "Accuracy": f"{overall['value']['accuracy']:.3f}",
            "Melanoma sensitivity": interval(melanoma.loc["sensitivity"], ".2f"),
            "Its specificity": f"{melanoma['value']['specificity']:.2f}",
            "It stays in the set": f"{melanoma['value']['coverage']:.2f}",
        }


def best_validation() -> Rows:
    for row in read(BEST, "reports/leaderboard").itertuples():
        yield {
            "Model": f"`{row.model}`",
            "Balanced accuracy": f"{row.val_balanced_accuracy:.3f}",
            "Macro AUC": f"{row.val_auc:.4f}",
            "Log loss": f"{row.val_log_loss:.3f}",
        }


def other_clinics() -> Rows:
    for clinic in CLINICS:
        for title, (workspace, model) in OUTSIDE_MODELS.items():
            result = outside(clinic, workspace, model)
            low, high = result["intervals"]["auc_mel"]
            yield {
                "Clinic": clinic,
                "Model": title,
                "Melanomas of images": f"{sum(result['confusion']['mel'].values())} of {result['images']}",
                "AUC": interval({"value": result["auc_mel"], "low": low, "high": high}),
                "Sensitivity": f"{result['sensitivity_mel']:.2f}",
                "Specificity": f"{result['specificity_mel']:.2f}",
                "Stays in the set": f"{result['coverage_mel']:.2f}",
                "Unfamiliar": f"{result['unfamiliar_rate']:.0%}",
                "Unusable": f"{sum(result['unusable'].values()) / result['images']:.0%}",
            }


def headline() -> Rows:
    metrics = ("auc", "sensitivity", "specificity")
    for place in ("HAM10000's test part", *CLINICS):
        row = {"Melanoma: AUC / sensitivity / specificity": place}
        for title, (workspace, model) in OUTSIDE_MODELS.items():
            if place in CLINICS:
                values = [outside(place, workspace, model)[f"{metric}_mel"] for metric in metrics]
            else:
                by_class = read(workspace, "reports/tables/per_class", "model", "class", "metric")["value"]
                values = [by_class[model, "mel", metric] for metric in metrics]
            row[title] = " / ".join(f"{value:.2f}" for value in values)
        yield row


def adapting() -> Rows:
    for (clinic, labels), draws in read(QUICK, "measured/adapting").groupby(["clinic", "labels"]):
        yield {
            "Clinic": clinic,
            "Local labels": labels,
            "Before": f"{draws['before'].mean():.2f}",
            "After": f"{draws['after'].mean():.2f}",
            "Smallest gain in any draw": f"{(draws['after'] - draws['before']).min():+.2f}",
        }


def steadiness() -> Rows:
    for row in read(BEST, "measured/steadiness").itertuples():
        yield {
            "Change": row.change,
            "Macro AUC": "" if pd.isna(row.auc) else f"{row.auc:.3f}",
            "Same label": f"{row.same_label:.1%}",
            "Median shift": f"{row.median:.3f}",
            "Largest shift": f"{row.largest:.2f}",
        }


def families() -> Rows:
    means = read(HUB, "reports/tables/families", "family", "metric")["value"]
    reliability = read(HUB, "reports/tables/reliability", "family")["value"]
    for family, claimed in PAPER_ACCURACIES.items():
        yield {
            "Family": family,
            "Balanced accuracy": f"{means[family, 'balanced_accuracy']:.3f}",
            "Accuracy": f"{means[family, 'accuracy']:.3f}",
            "The paper's accuracy": claimed,
            "Reliability index": f"{reliability[family]:.1f}",
        }


def hypotheses() -> Rows:
    for row in read(HUB, "reports/tables/comparisons").query("kind == 'hypothesis'").itertuples():
        gain = {"value": row.value, "low": row.deciding_low, "high": row.deciding_high}
        yield {
            "Hypothesis": row.comparison,
            "Gain in balanced accuracy": interval(gain, "+.3f"),
            "Verdict": row.verdict,
        }


def leakage() -> Rows:
    summary = pd.DataFrame(json.loads((HUB / "reports/leakage.json").read_text())["summary"])
    scores = summary.query("model == 'voting'").set_index(["protocol", "metric"])
    for protocol, title in PROTOCOLS.items():
        row = {"Split": title}
        for metric in ("accuracy", "balanced_accuracy"):
            name = metric.replace("_", " ")
            row[f"Claimed {name}"] = interval(scores.loc[protocol, metric])
            row[f"{name.capitalize()} on unseen lesions"] = f"{scores['value'][protocol, f'unseen_{metric}']:.3f}"
        yield row


def training_size() -> Rows:
    means = read(HUB, "reports/training_size").pivot_table("val_balanced_accuracy", "family", "folds")
    for family, title in (("tl", "TL"), ("aetl", "aeTL")):
        yield {"Family": title} | {f"{folds} folds": f"{value:.3f}" for folds, value in means.loc[family].items()}


def duplicates() -> Rows:
    found = read(BEST, "data/duplicates")
    known = {frozenset(pair) for pair in pd.read_csv(CONFIRMED_PAIRS).iloc[:, :2].to_numpy().tolist()}
    for title, pairs in (("Confident", found[found["confident"]]), ("Likely or confident", found)):
        confirmed = sum(frozenset(pair) in known for pair in pairs[["image_a", "image_b"]].to_numpy().tolist())
        yield {"Verdict": title, f"Of the {len(known)}": confirmed, "Other pairs": len(pairs) - confirmed}


def markdown(match: re.Match[str]) -> str:
    try:
        rows = list(globals()[match[1]]())
    except FileNotFoundError as error:
        print(f"The table {match[1]} stays as it is, since there is no {error.filename}.")
        return match[0]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    table = "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)
    return f"<!-- {match[1]} -->\n{table}\n<!-- end -->"


for page in (REPOSITORY / "docs/results.md", REPOSITORY / "README.md"):
    page.write_text(re.sub(r"<!-- (\w+) -->.*?<!-- end -->", markdown, page.read_text(), flags=re.DOTALL))
