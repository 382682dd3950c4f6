"""Tables as LaTeX that fits a page. It needs the booktabs package alone.

Every column has a fixed width, in which its text wraps. A table that is too wide or too long goes on in further floats.
"""

import math
import re
from collections.abc import Iterator, Sequence

from dermai.report.display import Cell, Table

# In points, for \footnotesize in the article class, whose text block is among the smallest.
PAGE_WIDTH = 340
COLUMN_GAP = 6
LETTER_WIDTH = 4.8
WIDEST_COLUMN = 120
KEY_WIDTH = 100
"""The widest of the text columns that lead a table. They are repeated in each of its floats."""
PAGE_LINES = 40
LONGEST_WORD = 14
FLOATS_AT_ONCE = 10
"""LaTeX holds only a few dozen floats that wait for a place."""

_ESCAPES = {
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
    "\0": r"\allowbreak{}",
} | {character: "\\" + character for character in "&%$#_{}"}


def latex(table: Table) -> str:
    is_text = [cell.value is None for cell in table.rows[0]]
    keys = [0, 1] if is_text[:2] == [True, True] else [0]
    widths = [_width(name, cells) for name, cells in zip(table.columns, zip(*table.rows, strict=True), strict=True)]
    for column in keys:
        widths[column] = min(widths[column], KEY_WIDTH)
    floats: list[str] = []
    for columns in _column_groups(widths, keys):
        for rows in _row_groups(table.rows, columns, widths):
            if floats and len(floats) % FLOATS_AT_ONCE == 0:
                floats[-1] += "\\clearpage\n"
            caption = rf"\caption{{{_escape(table.caption)}}}" if not floats else r"\emph{Continued.}\par"
            header = [Cell(name) for name in table.columns]
            lines = [_line(cells, columns, is_text) for cells in (header, *rows)]
            floats.append(_float(caption, [widths[column] for column in columns], lines))
    return "\n".join(floats)


def _float(caption: str, widths: Sequence[float], lines: Sequence[str]) -> str:
    layout = "".join(f"p{{{width:.0f}pt}}" for width in widths)
    start = [r"\begin{table}[htbp]", r"\centering", caption, r"\smallskip\footnotesize"]
    start += [rf"\setlength{{\tabcolsep}}{{{COLUMN_GAP / 2:g}pt}}", rf"\begin{{tabular}}{{{layout}}}"]
    body = [r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"]
    return "\n".join([*start, *body, r"\end{tabular}", r"\end{table}", ""])


def _line(cells: Sequence[Cell], columns: Sequence[int], is_text: Sequence[bool]) -> str:
    texts = []
    for column in columns:
        cell = cells[column]
        alignment = r"\raggedright " if is_text[column] else r"\raggedleft "
        interval = rf"\par{{\tiny {_escape(cell.interval)}}}" if cell.interval else ""
        texts.append(alignment + _escape(cell.text) + interval)
    return " & ".join(texts) + r" \tabularnewline"


def _escape(text: str) -> str:
    """A long word may break after an underscore, or else after every few letters."""

    def breakable(word: re.Match[str]) -> str:
        return re.sub(r"([^_]{0,8}_|.{9})", "\\1\0", word[0])

    text = re.sub(rf"\S{{{LONGEST_WORD + 1},}}", breakable, text)
    return "".join(_ESCAPES.get(character, character) for character in text)


def _length(text: str) -> float:
    """In points. Capitals are wider than the rest."""
    return LETTER_WIDTH * (len(text) + 0.6 * sum(character.isupper() or character in "mw%" for character in text))


def _width(name: str, cells: Sequence[Cell]) -> float:
    """Enough for each word of the heading, and for the cells on one line where they are short."""
    lengths = [_length(word) for word in name.split()]
    lengths += [max(_length(cell.text), 0.72 * _length(cell.interval)) for cell in cells]
    return math.ceil(min(max(lengths), WIDEST_COLUMN))


def _column_groups(widths: Sequence[float], keys: Sequence[int]) -> Iterator[list[int]]:
    group = list(keys)
    for column in range(len(keys), len(widths)):
        if len(group) > len(keys) and sum(widths[item] + COLUMN_GAP for item in (*group, column)) > PAGE_WIDTH:
            yield group
            group = list(keys)
        group.append(column)
    yield group


def _row_groups(
    rows: Sequence[list[Cell]], columns: Sequence[int], widths: Sequence[float]
) -> Iterator[list[list[Cell]]]:
    group: list[list[Cell]] = []
    used = 0
    for row in rows:
        lines = max(
            math.ceil(_length(row[column].text) / widths[column]) + bool(row[column].interval) for column in columns
        )
        if group and used + lines > PAGE_LINES:
            yield group
            group = []
            used = 0
        group.append(row)
        used += lines
    yield group
