"""`dermai check`: what a data set holds, and what could mislead about it."""

from collections.abc import Sequence
from typing import Any

from dermai.config import PARAMS, Source, load_config
from dermai.data.diagnoses import warn_if_none_is_critical
from dermai.data.sources.dataset import open_dataset
from dermai.evaluation.audit import cohort, find_shortcuts
from dermai.workspace.paths import find_root

USUALLY_CRITICAL = ("melanoma", "malignant")
_BOOKKEEPING = ("pixel_hash", "origin", "original", "source", "width", "height", "malignancy")


def check_sources(sources: Sequence[Source]) -> dict[str, Any]:
    with open_dataset(sources) as dataset:
        table = dataset.table
    counts = {
        str(column): dict(zip(rows["group"], rows["images"].tolist(), strict=True))
        for column, rows in cohort(table).groupby("by", sort=False)
    }
    root = find_root()
    critical = load_config(root / PARAMS).decision.critical if root else USUALLY_CRITICAL
    warn_if_none_is_critical(list(counts["label"]), critical)
    shortcuts = find_shortcuts(table)
    return {
        "images": len(table),
        "lesions": table["lesion_id"].nunique(),
        "patients": len(set(table.get("patient_id", [])) - {""}),
        "masks": len(dataset.masks),
        "classes": counts.pop("label"),
        "columns": [column for column in table.columns if column not in _BOOKKEEPING],
        "cohort": counts,
        "shortcuts": [vars(shortcut) | {"warning": str(shortcut)} for shortcut in shortcuts],
    }


def describe(result: dict[str, Any]) -> str:
    lines = [f"{result['images']:,} images of {result['lesions']:,} lesions, with {', '.join(result['columns'])}"]
    lines += [f"{count:>8,}  {name}" for name, count in result["classes"].items()]
    if result["masks"]:
        lines.append(f"{result['masks']:,} images have a mask.")
    for column, counts in result["cohort"].items():
        lines.append(f"By {column.replace('_', ' ')}:")
        lines += [f"{count:>8,}  {name}" for name, count in counts.items()]
    return "\n".join([*lines, *(f"WARNING: {shortcut['warning']}" for shortcut in result["shortcuts"])])
