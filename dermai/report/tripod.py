"""The TRIPOD+AI checklist (Collins et al., BMJ 2024, 385, e078378), filled in as far as the workspace knows."""

from collections.abc import Mapping

from dermai.data.diagnoses import full_name
from dermai.report.display import Table
from dermai.report.layout import Report

OPEN = "For the authors."
TOPICS = {
    1: "Title",
    2: "Abstract",
    3: "Background",
    4: "Objectives",
    5: "Data",
    6: "Participants",
    7: "Data preparation",
    8: "Outcome",
    9: "Predictors",
    10: "Sample size",
    11: "Missing data",
    12: "Analytical methods",
    13: "Class imbalance",
    14: "Fairness",
    15: "Model output",
    16: "Training against evaluation",
    17: "Ethical approval",
    18: "Open science",
    19: "Patient and public involvement",
    20: "Participants, as found",
    21: "Numbers in each analysis",
    22: "Model specification",
    23: "Model performance",
    24: "Model updating",
    25: "Interpretation",
    26: "Limitations",
    27: "Use in current care",
}


def checklist(report: Report, tables: Mapping[str, Table]) -> Table:
    known = _methods(report, tables) | _results(report, tables)
    records = [
        {"Item": str(item), "Topic": topic, "What the workspace knows": known.get(item, OPEN)}
        for item, topic in TOPICS.items()
    ]
    return Table.of("The TRIPOD+AI checklist.", records)


def _methods(report: Report, tables: Mapping[str, Table]) -> dict[int, str]:
    summary = report.summary
    sources = ", ".join(summary.data.sources) or summary.data.source
    total = report.data["flow"].iloc[0]
    subgroups = ", ".join(report.data["subgroups"]["by"].unique()).replace("_", " ")
    unit = "lesion and patient" if summary.patients else "lesion"
    return {
        5: f"Sources: {sources}. Add the dates of collection.",
        6: "Exclusions are in the flow of images. Add the setting and who was eligible.",
        7: f"Every image was decoded and checked. The data was split by {unit} before any augmentation.",
        8: f"The classes: {', '.join(map(full_name, summary.classes))}. Add how the diagnoses were made.",
        9: "The image's pixels alone.",
        10: f"All {total['images']:,} included images of {total['lesions']:,} lesions were used.",
        11: "Images without a label were left out. Nothing was imputed; the cohort counts unknown values.",
        12: f"{len(report.board)} models were ranked by cross-validated balanced accuracy and AUC. See the method.",
        13: "Probabilities are calibrated to the training part's class mix. The decision rule then weighs the classes.",
        14: f"Scores are given by {subgroups}." if "subgroups" in tables else "The labels name no subgroups.",
        15: "A probability for each class, a label, and the set of classes that are not ruled out.",
        16: "The cohort table sets the training part beside the test part.",
        18: f"Data hash {summary.data.data_digest[:12]}, split hash {summary.data.split_digest[:12]}. "
        "Add funding, conflicts, protocol, registration and sharing.",
    }


def _results(report: Report, tables: Mapping[str, Table]) -> dict[int, str]:
    summary = report.summary
    limits = [] if summary.patients else ["There are no patient ids."]
    if "clinics" not in tables:
        limits.append("No clinic was held out in turn.")
    score = report.scores(("balanced_accuracy",))[report.best]["Balanced accuracy"]
    return {
        20: "See the flow of images and the cohort.",
        21: f"Cross-validation: {summary.validation_images:,} images. Scored on the {report.part}: "
        f"{summary.images:,}. Cases are in the table by class.",
        22: f"`dermai export DIR --model {report.best}` writes the whole model with its card.",
        23: f"Balanced accuracy on the {report.part}: {score}. See also calibration, subgroups and the decision curve.",
        24: "None here. `dermai adapt` reports its own figures.",
        26: " ".join([*limits, *summary.shortcuts, "There has been no clinical validation."]),
        27: "Unusable and unfamiliar photos are flagged. Add who would use the model, and how.",
    }
