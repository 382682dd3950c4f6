"""Tables as readers see them: once for the page, a terminal, a spreadsheet and LaTeX."""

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


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    value: float | None = None
    """What a numeric column is sorted by."""
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        return f"{self.text} ({self.interval})" if self.interval else self.text


def number(value: float, low: float | None = None, high: float | None = None, form: str = ".3f") -> Cell:
    if pd.isna(value):
        return Cell("n/a", value=float("-inf"))

    def text(figure: float | None) -> str:
        return format(figure, form).replace("-", "−")  # noqa: RUF001

    # If every resample agrees, the sample is too small to show any spread: that is no certainty.
    if pd.isna(low) or low == high:
        return Cell(text(value), value=float(value))
    return Cell(text(value), f"{text(low)} to {text(high)}", float(value), low, high)


def p_value(value: float) -> Cell:
    return Cell("< 0.0001", value=value) if value < 1e-4 else number(value, form=".4f")


def _cell(value: Any) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, str):
        return Cell(value)
    return number(value, form=",d" if isinstance(value, int) else ".3f")


def _stored(cell: Cell) -> str | float | None:
    if cell.value is None:
        return cell.text
    return None if cell.value == float("-inf") else cell.value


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
        """Numbers stay numbers, and an interval gets two columns."""
        columns: dict[str, list[Any]] = {}
        for name, cells in zip(self.columns, zip(*self.rows, strict=True), strict=True):
            columns[name] = [_stored(cell) for cell in cells]
            if any(cell.interval for cell in cells):
                columns[f"{name}, low"] = [cell.low for cell in cells]
                columns[f"{name}, high"] = [cell.high for cell in cells]
        return pd.DataFrame(columns)

    def text(self) -> str:
        """For a terminal."""
        lines: list[Sequence[Any]] = [self.columns, *self.rows]
        widths = [max(len(str(cell)) for cell in column) for column in zip(*lines, strict=True)]
        rows = (
            "  ".join(f"{cell!s:<{width}}" for cell, width in zip(line, widths, strict=True)).rstrip() for line in lines
        )
        return "\n".join([self.caption, *rows])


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
