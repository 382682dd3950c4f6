"""Lays out what a clinical reader looks for: the headline, the cohort, and what an answer is worth."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from dermai.data.diagnoses import full_name
from dermai.report import figures
from dermai.report.display import TITLES, Cell, Table, number, spread
from dermai.report.layout import Report
from dermai.report.studies import Layout

SMALL_TEST_PART = 200
"""With fewer test lesions than this, the report leads with the cross-validated figures."""


def leading_part(report: Report) -> str:
    return "val" if report.summary.lesions < SMALL_TEST_PART else report.summary.part


def cards(report: Report, part: str) -> dict[str, Cell]:
    """The best model's headline figures on a part, critical classes first."""
    rows = report.data["headline"]
    rows = rows[rows["part"] == part].sort_values("class", key=lambda names: names == "", kind="stable")
    result = {}
    for row in rows.to_dict("records"):
        title = f"{full_name(row['class'])}: {row['metric']}" if row["class"] else TITLES[row["metric"]]
        result[title] = number(row["value"], row["low"], row["high"])
    return result


def clinical_layout(report: Report, exclusions: Mapping[str, int]) -> Layout:
    data = {name: _with_class_names(table) for name, table in report.data.items()}
    where = f"{report.best} on the {report.part}"
    subgroup_keys = {"by": "By", "group": "Group", "class": "Class", "images": "Images", "cases": "Cases"}
    values = data["predictive_values"]
    values = values.assign(prevalence=[f"{share:.1%}" for share in values["prevalence"]])
    value_titles = {"ppv": "Positive predictive value", "npv": "Negative predictive value"}
    contents = {
        "flow": ("The flow of images.", _flow(data["flow"], exclusions)),
        "cohort": ("The cohort, by what the labels say. The last two columns count images.", _cohort(data["cohort"])),
        "critical_subgroups": (
            f"Critical classes by subgroup and source: {where}.",
            spread(data["critical_subgroups"], subgroup_keys, ("sensitivity", "specificity")),
        ),
        "predictive_values": (
            f"Predictive values of {where}, at the data's own prevalence and at three others.",
            spread(values, {"class": "Class", "prevalence": "Prevalence"}, value_titles),
        ),
    }
    tables = {name: Table.of(caption, records) for name, (caption, records) in contents.items() if records}
    drawn = {
        f"decision_curve_{index}": figures.decision_figure(f"Decision curve for {name}: {where}", curve)
        for index, (name, curve) in enumerate(data["decision_curves"].groupby("class"), 1)
    }
    return tables, drawn


def _with_class_names(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{"class": table["class"].map(full_name)}) if "class" in table else table


def _flow(parts: pd.DataFrame, exclusions: Mapping[str, int]) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    if exclusions:
        records.append({"Step": "Found", "Images": int(parts["images"].iloc[0]) + sum(exclusions.values())})
    records += [{"Step": f"Left out: {reason}", "Images": count} for reason, count in exclusions.items()]
    titles = {"all": "Included", "train": "Training part, for cross-validation", "test": "Test part"}
    for row in parts.to_dict("records"):
        record = {"Step": titles[row["part"]], "Images": row["images"], "Lesions": row["lesions"]}
        records.append(record | ({"Known patients": row["patients"]} if parts["patients"].any() else {}))
    return records


def _cohort(cohort: pd.DataFrame) -> list[dict[str, Any]]:
    groups = cohort["group"].where(cohort["by"] != "label", cohort["group"].map(full_name))
    cohort = cohort.assign(by=cohort["by"].str.replace("_", " "), group=groups)
    return cohort.rename(columns=str.capitalize).to_dict("records")
