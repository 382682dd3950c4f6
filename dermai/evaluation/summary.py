"""Scores a roster, and writes the leaderboard and the tables that the report and MLflow read."""

import pandas as pd

from dermai.data.diagnoses import match_classes
from dermai.data.tables import write_table
from dermai.evaluation import clinical, tables
from dermai.evaluation.audit import find_shortcuts, likely_label_errors
from dermai.evaluation.curves import RATES, Answers, mean_roc
from dermai.evaluation.paper import METRICS, claims
from dermai.evaluation.results import Results
from dermai.evaluation.statistics import comparisons
from dermai.files import read_json, write_json
from dermai.inference.saved import Provenance, Record, SavedModel
from dermai.workspace.paths import LEADERBOARD, REPORTS, SUMMARY, TABLES, predictions_file

DVC_METRICS = ("balanced_accuracy", "accuracy", "auc")


class Summary(Record):
    best: str
    part: str
    """`test`, or `val` while test scoring is off. The next two count that part."""
    images: int
    lesions: int
    validation_images: int
    resamples: int
    classes: list[str]
    malignant: list[str]
    data: Provenance
    patients: bool
    """Whether the labels have patient ids."""
    random_weights: bool
    members: dict[str, list[str]]
    rules: dict[str, str | None]
    shortcuts: list[str]
    critical_cost: list[str]
    """What `decision.critical_sensitivity` gains and costs the best model, in words."""


def read_summary() -> Summary:
    return Summary.model_validate(read_json(SUMMARY))


def write_results(validation: Results, test: Results | None) -> None:
    shown = test or validation
    leaderboard = tables.leaderboard(validation, test)
    best = leaderboard.iloc[0]
    write_table(LEADERBOARD, leaderboard)
    (REPORTS / "predictions").mkdir(exist_ok=True)
    for results in filter(None, (validation, test)):
        for name in results.roster:
            write_table(predictions_file(name, results.part), tables.predictions(results, name))
    for name, table in _report_tables(shown, leaderboard).items():
        write_table(TABLES / f"{name}.csv", table)
    out_of_fold = validation.predictions[best["model"]].probabilities
    write_table(TABLES / "label_errors.csv", likely_label_errors(validation.images, out_of_fold, validation.classes))
    for name, table in _clinical_tables(validation, test, leaderboard["model"].tolist()).items():
        write_table(TABLES / f"{name}.csv", table)
    _write_for_dvc(shown, best)
    write_json(SUMMARY, _summary(shown, validation, best["model"]).model_dump())


def _report_tables(shown: Results, leaderboard: pd.DataFrame) -> dict[str, pd.DataFrame]:
    claimed = [{"model": name} | values for name, item in shown.roster.items() if (values := claims(item.model))]
    subgroups, critical_subgroups = tables.subgroups(shown, leaderboard["model"].iloc[0])
    return {
        "intervals": tables.intervals(shown),
        "per_class": tables.per_class(shown),
        "per_lesion": tables.per_lesion(shown),
        "families": tables.families(shown),
        "comparisons": comparisons(shown, leaderboard["model"].tolist()),
        "reliability": tables.reliability(shown),
        "misclassification": tables.misclassification(shown),
        "subgroups": subgroups,
        "critical_subgroups": critical_subgroups,
        "paper": pd.DataFrame(claimed, columns=["model", *METRICS]),
    }


def _clinical_tables(validation: Results, test: Results | None, ranking: list[str]) -> dict[str, pd.DataFrame]:
    best = ranking[0]
    return {
        "cohort": clinical.cohort_by_part(validation.all_images),
        "flow": clinical.flow(validation.all_images),
        "headline": clinical.headline([validation, test] if test else [validation], best),
        "lead": clinical.lead(validation, ranking),
        "predictive_values": clinical.predictive_values(test or validation, best),
        "decision_curves": clinical.decision_curves(test or validation, best),
    }


def _write_for_dvc(shown: Results, best: pd.Series) -> None:
    """What `dvc plots` and `dvc metrics` show."""
    answers = tables.predictions(shown, best["model"])
    sensitivities, _ = mean_roc([Answers.from_table(answers)])
    write_table(REPORTS / "plots/best.csv", answers[["label", "predicted"]])
    write_table(
        REPORTS / "plots/roc.csv", pd.DataFrame({"false_positive_rate": RATES, "mean_sensitivity": sensitivities})
    )
    metrics = {f"val_{name}": best[f"val_{name}"] for name in DVC_METRICS}
    metrics |= {f"test_{name}": best[name] for name in DVC_METRICS}
    defined = {name: round(value, 4) for name, value in metrics.items() if pd.notna(value)}
    write_json(REPORTS / "metrics.json", {"best_model": best["model"]} | defined)


def _summary(shown: Results, validation: Results, best: str) -> Summary:
    models = {name: item.model for name, item in shown.roster.items()}
    return Summary(
        best=best,
        part=shown.part,
        images=len(shown.images),
        lesions=shown.images["lesion_id"].nunique(),
        validation_images=len(validation.images),
        resamples=shown.settings.resamples,
        classes=shown.classes,
        malignant=[shown.classes[index] for index in shown.malignant],
        data=models[best].data,
        patients="patient_id" in shown.images,
        random_weights=any(model.settings.get("weights") == "random" for model in models.values()),
        members={name: [member.name for member in model.members] for name, model in models.items()},
        shortcuts=[str(shortcut) for shortcut in find_shortcuts(shown.all_images)],
        critical_cost=critical_cost(models[best]),
        rules={name: model.rule for name, model in models.items()},
    )


def critical_cost(model: SavedModel) -> list[str]:
    def change(score: str) -> str:
        return f"{model.validation[f'unraised_{score}']:.3f} to {model.validation[score]:.3f}"

    goal = model.settings["critical_sensitivity"]
    names = [model.classes[index] for index in match_classes(model.settings["critical"], model.classes)]
    return [
        f"For {model.name}, asking for a sensitivity of {goal:g} for {name} takes it from "
        f"{change(f'sensitivity_{name}')} on validation, its specificity from {change(f'specificity_{name}')}, "
        f"and accuracy from {change('accuracy')}."
        for name in names
        if f"sensitivity_{name}" in model.validation
    ]
