"""Our own CSV files. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dermai.files import replacing

if TYPE_CHECKING:
    import pandas as pd

# What follows the classes' probabilities in a table of answers, with MLflow's name for each type.
ANSWER_COLUMNS = {"not_ruled_out": "string", "unfamiliar": "boolean", "warning": "string", "unusable": "string"}
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def escape(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_table(path: Path, table: "pd.DataFrame") -> None:
    text = table.select_dtypes(exclude=["number", "bool"])
    table = table.copy()
    table[text.columns] = text.map(escape)
    with replacing(path) as temporary:
        table.rename(columns=escape).to_csv(temporary, index=False, float_format="%.6g", lineterminator="\n")


def read_table(path: Path, **numbers: type) -> "pd.DataFrame":
    """Every column is text, so that `NA` and `007` stay what they are, unless `numbers` gives its type."""
    import pandas as pd  # `dermai predict` needs only `escape`, and starts sooner without pandas

    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table.map(_unescape).rename(columns=_unescape).astype(numbers)
