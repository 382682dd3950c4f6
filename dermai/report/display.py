"""Tables as readers see them: once for the page, a spreadsheet and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "macro_f1": "F1",
    "auc": "AUC",
    "kappa": "Kappa",
    "ece": "Calibration error",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "average_precision": "Average precision",
    "coverage": "Coverage",
    "set_size": "Set size",
    "specificity_at_95_sensitivity": "Specificity at 95% sensitivity",
}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
    "−": "$-$",  # noqa: RUF001
} | {character: "\\" + character for character in "&%$#_{}"}


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    value: float | None = None
    """What a numeric column is sorted by."""

    def __str__(self) -> str:
        return f"{self.text} ({self.interval})" if self.interval else self.text


def number(value: float, low: float | None = None, high: float | None = None, form: str = ".3f") -> Cell:
    if pd.isna(value):
        return Cell("n/a", value=float("-inf"))

    def text(figure: float | None) -> str:
        return format(figure, form).replace("-", "−")  # noqa: RUF001

    # If every resample agrees, the sample is too small to show any spread: that is no certainty.
    return Cell(text(value), "" if pd.isna(low) or low == high else f"{text(low)} to {text(high)}", float(value))


def p_value(value: float) -> Cell:
    return Cell("< 0.0001", value=value) if value < 1e-4 else number(value, form=".4f")


def _cell(value: Any) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, str):
        return Cell(value)
    return number(value, form=",d" if isinstance(value, int) else ".3f")


@dataclass(frozen=True)
class Table:
    caption: str
    columns: list[str]
    rows: list[list[Cell]]

    @classmethod
    def of(cls, caption: str, records: Sequence[Mapping[str, Any]]) -> "Table":
        columns = list(dict.fromkeys(name for record in records for name in record))
        return cls(caption, columns, [[_cell(record.get(name)) for name in columns] for record in records])

    def frame(self) -> pd.DataFrame:
        """Numbers stay numbers, and an interval gets a column of its own."""
        columns: dict[str, list[Any]] = {}
        for name, cells in zip(self.columns, zip(*self.rows, strict=True), strict=True):
            columns[name] = [cell.text if cell.value in (None, float("-inf")) else cell.value for cell in cells]
            if any(cell.interval for cell in cells):
                columns[f"{name}, 95% interval"] = [cell.interval for cell in cells]
        return pd.DataFrame(columns)

    def text(self) -> str:
        """For a terminal."""
        lines: list[Sequence[Any]] = [self.columns, *self.rows]
        widths = [max(len(str(cell)) for cell in column) for column in zip(*lines, strict=True)]
        rows = (
            "  ".join(f"{cell!s:<{width}}" for cell, width in zip(line, widths, strict=True)).rstrip() for line in lines
        )
        return "\n".join([self.caption, *rows])

    def latex(self) -> str:
        """It needs the booktabs package."""

        def escape(text: Any) -> str:
            return re.sub(r"(?s).", lambda match: _LATEX.get(match[0], match[0]), str(text))

        lines_of_cells: list[Sequence[Any]] = [self.columns, *self.rows]
        header, *body = (" & ".join(map(escape, cells)) + r" \\" for cells in lines_of_cells)
        alignment = "".join("l" if cell.value is None else "r" for cell in self.rows[0])
        lines = [r"\begin{table}", rf"\caption{{{escape(self.caption)}}}", rf"\begin{{tabular}}{{{alignment}}}"]
        return "\n".join(
            [*lines, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
        )


def spread(
    tidy: pd.DataFrame, keys: Mapping[str, str], metrics: Mapping[str, str] | Sequence[str]
) -> list[dict[str, Any]]:
    """From a row for each metric, with its interval, to a record for each group of `keys`."""
    titles = metrics if isinstance(metrics, Mapping) else {name: TITLES[name] for name in metrics}
    records: dict[tuple[Any, ...], dict[str, Cell]] = {}
    for row in tidy.to_dict("records"):
        cells = records.setdefault(tuple(row[key] for key in keys), {})
        cells[row["metric"]] = number(row["value"], row["low"], row["high"])
    return [
        dict(zip(keys.values(), names, strict=True))
        | {title: cells[name] for name, title in titles.items() if name in cells}
        for names, cells in records.items()
    ]
