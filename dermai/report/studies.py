"""Lays out the studies' results."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from dermai.data.diagnoses import full_name
from dermai.evaluation import paper
from dermai.evaluation.results import FAMILIES
from dermai.report import figures
from dermai.report.display import TITLES, Table, spread

PROTOCOL_TITLES = {"lesion": "by lesion", "image": "by image (leaky)", "paper": "the paper's (leaky)"}

Layout = tuple[dict[str, Table], dict[str, Figure]]


def leakage_layout(summary: pd.DataFrame) -> Layout:
    summary = summary.assign(protocol=summary["protocol"].map(PROTOCOL_TITLES))
    metrics = {
        f"{prefix}{key}": f"{TITLES[key]}, {title}"
        for key in ("accuracy", "balanced_accuracy")
        for prefix, title in (("", "claimed"), ("unseen_", "unseen lesions"), ("inflation_", "inflation"))
    }
    records = spread(summary, {"model": "Model", "protocol": "Split"}, metrics)
    last = summary[summary["model"] == summary["model"].iloc[-1]]
    shown = last[last["metric"].isin(["accuracy", "unseen_accuracy"])]
    shown = shown.assign(
        name=shown["protocol"], group=shown["metric"].map({"accuracy": "claimed"}).fillna("on unseen lesions")
    )
    figure = figures.interval_figure(f"What each split claims for {last['model'].iloc[0]}", "Accuracy", shown)
    return {"leakage": Table.of("Claimed scores and scores on unseen lesions, as means over seeds.", records)}, {
        "leakage": figure
    }


def leakage_shares(summary: pd.DataFrame) -> list[dict[str, Any]]:
    """How much of the way from honest accuracy to the paper's claims its protocol alone covers."""
    values, rows = summary.set_index(["model", "protocol", "metric"])["value"], []
    voting = summary["model"] == "voting"
    for title, models, claim in (
        ("single networks", summary["model"][~voting].unique(), paper.LOWEST_FAMILY_ACCURACY),
        ("their vote", summary["model"][voting].unique(), paper.BEST_ACCURACY),
    ):
        if len(models):
            honest, leaky = (values.loc[models, protocol, "accuracy"].mean() for protocol in ("lesion", "paper"))
            rows.append(
                {
                    "title": title,
                    "honest": honest,
                    "leaky": leaky,
                    "claim": claim,
                    "share": (leaky - honest) / (claim - honest),
                }
            )
    return rows


def training_size_layout(results: pd.DataFrame) -> Layout:
    """The paper's D1 to D3 are K10 minus K5, K4 and K2: the most folds minus each of the others."""
    counts = sorted(results["folds"].unique().tolist())
    results = results.assign(family=results["family"].map(FAMILIES))

    def record(scores: pd.Series) -> dict[str, float]:
        drops = {f"D{number}": scores[counts[-1]] - scores[count] for number, count in enumerate(counts[-2::-1], 1)}
        return {f"K{count}": scores[count] for count in counts} | drops

    def records(rows: pd.DataFrame, by: str) -> list[dict[str, Any]]:
        return [
            {by.capitalize(): name, "Metric": TITLES[key]} | record(group.groupby("folds")[f"val_{key}"].mean())
            for name, group in rows.groupby(by, sort=False)
            for key in ("balanced_accuracy", "accuracy", "auc", "precision", "recall", "macro_f1")
        ]

    drops = ", ".join(f"D{number} = K{counts[-1]} minus K{count}" for number, count in enumerate(counts[-2::-1], 1))
    tables = {
        "training_size": Table.of(
            f"Family means of out-of-fold scores (the paper's tables 8 and 9). {drops}.", records(results, "family")
        ),
        "training_size_models": Table.of(f"Each network's out-of-fold scores. {drops}.", records(results, "model")),
    }
    means = results.pivot_table("val_balanced_accuracy", 100 - 100 / results["folds"], "family", sort=False)
    figure = figures.line_figure(
        "More training data",
        "Share of the training part that each fold model saw, %",
        "Mean out-of-fold balanced accuracy",
        means,
    )
    return tables, {"training_size": figure}


def clinics_layout(results: pd.DataFrame) -> Layout:
    keys = {"clinic": "Held out", "model": "Model", "class": "Class", "images": "Images", "cases": "Cases"}
    metrics = {name: TITLES[name] for name in ("auc", "sensitivity", "specificity")} | {"coverage": "Not ruled out"}
    records = spread(results.assign(**{"class": results["class"].map(full_name)}), keys, metrics)
    return {
        "clinics": Table.of("Each clinic, scored by a model of all the others: one class against the rest.", records)
    }, {}
