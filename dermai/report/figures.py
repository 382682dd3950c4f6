"""Figures, from tables of held-out predictions."""

import io
import textwrap
import warnings
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dermai.evaluation.curves import RATES, Answers
from dermai.evaluation.metrics import calibration_bins
from dermai.scores import confusion

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a class may be named with dollar signs
        "svg.fonttype": "none",
        "svg.hashsalt": "dermai",
        "font.family": "sans-serif",
        "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
        "font.size": 10,
        "axes.titlesize": 11,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "legend.fontsize": 9,
    }
)
warnings.filterwarnings("ignore", "Glyph .* missing from font")  # SVG leaves the choice of font to the viewer


def render(figure: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, dpi=110, metadata={"Date": None} if kind == "svg" else None)
    return stream.getvalue()


def _axes(
    title: str, x: str, y: str, *, left: float = 0.13, bottom: float = 0.12, height: float = 4.4
) -> tuple[Figure, Any]:
    figure = Figure((5.2, height))
    figure.subplots_adjust(left, bottom, 0.97, 1 - 0.5 / height)  # automatic layout would draw every figure twice
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    figure.suptitle(textwrap.fill(title, 56), fontsize=11, y=1 - 0.08 / height)
    return figure, axes


def _short(name: str, width: int = 22) -> str:
    return name if len(name) <= width else name[: width - 1] + "…"


def roc_figure(title: str, curves: Mapping[str, tuple[np.ndarray, float]]) -> Figure:
    figure, axes = _axes(title, "1 - specificity", "Sensitivity")
    axes.plot([0, 1], [0, 1], ":", color="0.7")
    lines = [axes.plot(np.r_[0, RATES], np.r_[0, rates], linewidth=1.5)[0] for rates, _ in curves.values()]
    axes.legend(
        lines, [f"{_short(name, 26)}  {area:.3f}" for name, (_, area) in curves.items()], title="AUC", loc="lower right"
    )
    return figure


def confusion_figure(title: str, answers: Answers) -> Figure:
    size = len(answers.classes)
    names = [_short(name, 14) for name in answers.classes]
    counts = confusion(answers.labels, answers.predicted, size)[0]
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    margin = 0.09 + 0.015 * max(map(len, names))
    figure, axes = _axes(title, "Predicted (shade: share of the row)", "True", left=margin, bottom=margin)
    axes.pcolormesh(np.arange(size), np.arange(size), shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(size), names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(size), names)
    axes.invert_yaxis()
    for (row, column), count in np.ndenumerate(counts):
        if count:
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:.0f}", ha="center", va="center", color=colour, fontsize=min(9, 80 / size))
    return figure


def calibration_figure(title: str, models: Mapping[str, Answers]) -> Figure:
    figure, axes = _axes(
        title, "Probability of the likeliest class (bins of 10 images or more)", "How often it is right"
    )
    axes.plot([0, 1], [0, 1], ":", color="0.7")
    for name, answers in models.items():
        bins = calibration_bins(answers.labels, answers.probabilities, np.ones(len(answers.labels)))
        shown = bins.images >= 10
        confidence = bins.confidence[shown] / bins.images[shown]
        axes.plot(confidence, bins.hits[shown] / bins.images[shown], ".-", label=f"{name}  {bins.error:.3f}")
    axes.legend(title="Expected calibration error", loc="upper left")
    return figure


def interval_figure(title: str, axis: str, table: pd.DataFrame) -> Figure:
    """A row for each `name`, with `value`, `low` and `high`, coloured by `group`."""
    height = 1.5 + 0.22 * len(table)
    figure, axes = _axes(title, axis, "", left=0.38, bottom=0.95 / height, height=height)
    for group, rows in table.reset_index(drop=True).groupby("group", sort=False):
        axes.hlines(rows.index, rows["low"], rows["high"], color="0.6", linewidth=1.2)
        axes.plot(rows["value"], rows.index, "o", markersize=5, label=group)
    axes.set_yticks(range(len(table)), [_short(name, 26) for name in table["name"]], fontsize=9)
    axes.set_ylim(len(table) - 0.4, -0.6)
    axes.grid(axis="x", color="0.92")
    figure.legend(loc="lower center", ncols=5, columnspacing=1, handletextpad=0.1)
    return figure


def line_figure(title: str, x: str, y: str, table: pd.DataFrame, style: str = ".-") -> Figure:
    """A line for each column."""
    figure, axes = _axes(title, x, y, left=0.15)
    for name in table:
        axes.plot(table.index, table[name], style, label=name)
    axes.legend()
    return figure


def decision_figure(title: str, curve: pd.DataFrame) -> Figure:
    """`curve` has the net benefit `by_model` and of `treat_all`, at each `threshold`."""
    names = {"by_model": "Act on the model's probability", "treat_all": "Act on every lesion"}
    lines = curve.set_index("threshold")[list(names)].rename(columns=names).assign(**{"Act on none": 0.0})
    figure = line_figure(title, "Probability at which one would act", "Net benefit", lines, style="-")
    highest = max(float(lines.to_numpy().max()), 0.01)
    figure.axes[0].set_ylim(-0.15 * highest, 1.3 * highest)
    return figure
