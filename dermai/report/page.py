"""Writes reports/index.html, with its figures as SVG and its tables as CSV and LaTeX."""

import base64
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from dermai import NOTICE
from dermai.config import Config
from dermai.console import progress
from dermai.data.diagnoses import full_name
from dermai.data.images import encode_jpeg, model_input
from dermai.data.pack import Pack
from dermai.data.sources.download import CREDIT
from dermai.data.tables import read_table, write_table
from dermai.evaluation.curves import Answers
from dermai.evaluation.statistics import FEWEST_TWINS
from dermai.evaluation.summary import read_summary
from dermai.files import read_json, write_text
from dermai.report.clinical import cards, clinical_layout, leading_part
from dermai.report.figures import render
from dermai.report.latex import latex
from dermai.report.layout import Report
from dermai.report.studies import clinics_layout, leakage_layout, leakage_shares, training_size_layout
from dermai.report.tripod import checklist
from dermai.workspace.paths import (
    DUPLICATES,
    EXCLUSIONS,
    FIGURES,
    LEADERBOARD,
    PUBLICATION,
    RAW,
    REPORT,
    REPORTS,
    TABLES,
    predictions_file,
)
from dermai.workspace.stamps import current_study

GALLERY = 18
MAX_LISTED = 500
_TEXT = {
    "model",
    "family",
    "metric",
    "class",
    "by",
    "group",
    "kind",
    "comparison",
    "first",
    "second",
    "verdict",
    "confident",
}
_TEXT |= {
    "clinic",
    "part",
    "model_hash",
    "predicted",
    "likeliest",
    "image_id",
    "lesion_id",
    "label",
    "commonest_answer",
    "image_a",
    "image_b",
}


def write_report(config: Config) -> None:
    summary = read_summary()
    board = _read(LEADERBOARD).set_index("model")
    raw = Pack(RAW)
    data = {path.stem: _read(path) for path in (*TABLES.glob("*.csv"), DUPLICATES)}
    answers = {name: Answers.from_table(read_table(predictions_file(name, summary.part))) for name in board.index}
    report = Report(summary, board, data, answers)
    tables = report.tables()
    figures = report.figures()
    shares = []
    layouts = [clinical_layout(report, read_json(EXCLUSIONS))]
    if leakage := current_study(config, "leakage"):
        layouts.append(leakage_layout(pd.DataFrame(leakage["summary"])))
        shares = leakage_shares(pd.DataFrame(leakage["summary"])) if summary.data.source == "ham10000" else []
    if current_study(config, "training_size"):
        layouts.append(training_size_layout(_read(REPORTS / "training_size.csv")))
    if current_study(config, "clinics"):
        layouts.append(clinics_layout(_read(REPORTS / "clinics.csv")))
    for more_tables, more_figures in layouts:
        tables |= more_tables
        figures |= more_figures
    tables["tripod"] = checklist(report, tables)

    for name, table in tables.items():
        write_table(PUBLICATION / f"{name}.csv", table.frame())
        write_text(PUBLICATION / f"{name}.tex", latex(table))
    for name in progress("Figures", board.index, unit="model"):
        (FIGURES / "models" / name).mkdir(parents=True, exist_ok=True)
        for kind, figure in report.model_figures(name).items():
            (FIGURES / "models" / name / f"{kind}.png").write_bytes(render(figure, "png"))
    drawings = {name: render(figure, "svg") for name, figure in figures.items()}
    for name, drawing in drawings.items():
        (FIGURES / f"{name}.svg").write_bytes(drawing)

    def photo(image_id: str) -> str:
        return _embed("image/jpeg", encode_jpeg(model_input(raw.pixels(image_id), 200), 80))

    mistaken = data["misclassification"].query("misclassification_rate > 0")
    environment = Environment(loader=PackageLoader("dermai.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters["full_name"] = full_name
    values: dict[str, Any] = {
        "report": report,
        "summary": summary,
        "preset": config.preset,
        "tables": tables,
        "figures": {name: _embed("image/svg+xml", drawing) for name, drawing in drawings.items()},
        "hardest": mistaken.drop_duplicates("lesion_id").head(GALLERY).to_dict("records"),
        "leading_part": leading_part(report),
        "cards": {part: cards(report, part) for part in ("val", "test")},
        "leakage": leakage,
        "shares": shares,
    }
    helpers = {"photo": photo, "full_name": full_name, "notice": NOTICE, "credit": CREDIT, "max_rows": MAX_LISTED}
    helpers |= {"has_files": True, "fewest_twins": FEWEST_TWINS}
    write_text(REPORT, environment.get_template("report.html").render(values | helpers))


def _read(path: Path) -> pd.DataFrame:
    return read_table(path).apply(lambda column: column if column.name in _TEXT else pd.to_numeric(column))


def _embed(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
