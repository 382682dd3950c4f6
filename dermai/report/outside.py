"""Shows the result of `dermai evaluate`, as text and as a page."""

from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from dermai import NOTICE
from dermai.data.diagnoses import full_name
from dermai.data.tables import write_table
from dermai.errors import InputError
from dermai.files import write_json, write_text
from dermai.report.display import TITLES, Cell, Table, number

OVERALL = ("balanced_accuracy", "accuracy", "auc", "macro_f1", "kappa", "ece")
CLASS_TITLES = {"sensitivity": "Sensitivity", "specificity": "Specificity", "auc": "AUC", "coverage": "Not ruled out"}
FILES = ("index.html", "images.csv", "result.json")
ADAPT = "`dermai adapt` makes a model for this clinic from 30 or more labelled images."


def tables_of(result: dict[str, Any]) -> dict[str, Table]:
    def cell(scores: dict[str, Any], name: str) -> Cell:
        return number(scores[name], *scores["intervals"].get(name, []))

    def by_class(scores: dict[str, Any]) -> list[dict[str, Any]]:
        return [
            {"Class": full_name(name), "Images": sum(row.values())}
            | {title: cell(scores, f"{metric}_{name}") for metric, title in CLASS_TITLES.items()}
            for name, row in scores["confusion"].items()
            if any(row.values())
        ]

    def title(name: str) -> str:
        metric, _, label = name.partition("_")
        return f"{TITLES[metric]}, {label}" if label else TITLES[metric]

    overall = [{"Score": TITLES[name], "Value": cell(result, name)} for name in OVERALL]
    confusion = [{"True class ": name} | row for name, row in result["confusion"].items() if any(row.values())]
    subgroups = [
        {"By": row["by"].replace("_", " "), "Group": row["group"], "Images": row["images"]}
        | {title(name): number(**score) for name, score in row["scores"].items()}
        for row in result["subgroups"]
    ]
    tables = {
        "classes": Table.of("Each class against the rest.", by_class(result)),
        "overall": Table.of(f"Over the classes that the data has, on {result['scored_images']:,} images.", overall),
        "confusion": Table.of("The confusion matrix: how often each true class got each answer.", confusion),
    }
    if coarse := result["malignancy"]:
        tables["malignancy"] = Table.of(
            f"Benign or malignant, on {coarse['scored_images']:,} images.", by_class(coarse)
        )
    if subgroups:
        tables["subgroups"] = Table.of("By subgroup.", subgroups)
    return tables


def remarks(result: dict[str, Any]) -> list[str]:
    lines = [
        "{model} ({version}) on {images:,} images of {lesions:,} lesions.".format(**result),
        "Unlike its training images: {unfamiliar:,} ({unfamiliar_rate:.1%}, where {expected_unfamiliar_rate:.1%} is "
        "expected).".format(**result),
    ]
    if result["unusable"]:
        lines.append(f"Unusable: {', '.join(f'{count:,} {reason}' for reason, count in result['unusable'].items())}.")
    if result["mapped"]:
        lines.append(f"Labels read as: {'; '.join(f'{old} -> {new}' for old, new in result['mapped'].items())}.")
    if result["left_out"]:
        lines.append(f"Left out, since the model trained on their lesions: {len(result['left_out']):,} images.")
    if result["test_part"]:
        lines.append(
            f"Scored, but from the model's own test part and so not outside data: {len(result['test_part']):,} images."
        )
    if result["verdict"] in ("fails", "weaker"):
        lines.append(ADAPT)
    return lines


def describe(result: dict[str, Any]) -> str:
    blocks = [f"Verdict: {result['verdict']}. {result['reason']}", "\n".join(remarks(result))]
    blocks += [table.text() for table in tables_of(result).values()]
    return "\n\n".join([*blocks, "Intervals: 95%, by bootstrap over lesions."])


def check_report_folder(folder: Path) -> None:
    """An earlier report may be replaced, but nothing else."""
    if (folder.exists() and not folder.is_dir()) or (
        any((folder / name).exists() for name in FILES) and not all((folder / name).exists() for name in FILES)
    ):
        raise InputError(f"--report would overwrite files at {folder}. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)


def write_outside_report(folder: Path, result: dict[str, Any], images: pd.DataFrame) -> None:
    page, rows, record = (folder / name for name in FILES)
    environment = Environment(loader=PackageLoader("dermai.report"), autoescape=True, undefined=StrictUndefined)
    values = {"result": result, "remarks": remarks(result), "tables": tables_of(result), "notice": NOTICE}
    write_table(rows, images)
    write_json(record, result)
    write_text(page, environment.get_template("outside.html").render(values))
