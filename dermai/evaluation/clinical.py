"""What a clinical paper reports of the best model: its headline, its lead, and what its answers are worth."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dermai.data.diagnoses import match_classes
from dermai.evaluation.audit import cohort, subgroup_of
from dermai.evaluation.bootstrap import estimate, estimate_class
from dermai.evaluation.results import Results

PREVALENCES = (0.01, 0.05, 0.2)
THRESHOLDS = np.arange(1, 51) / 100
ESTIMATE = ["value", "low", "high"]


def critical_classes(results: Results, name: str) -> list[int]:
    """The model's critical classes that this part has."""
    critical = match_classes(results.roster[name].model.settings["critical"], results.classes)
    return [index for index in critical if index in results.labels]


def headline(parts: Sequence[Results], name: str) -> pd.DataFrame:
    rows = []
    for results in parts:
        values = results.resampled(name)
        for metric in ("balanced_accuracy", "accuracy", "auc"):
            rows.append({"part": results.part, "metric": metric, "class": ""} | estimate(values[metric]))
        for index in critical_classes(results, name):
            scores = estimate_class(values, index, results.labels, results.images["group"].to_numpy())
            for metric in ("sensitivity", "specificity"):
                rows.append({"part": results.part, "metric": metric, "class": results.classes[index]} | scores[metric])
    return pd.DataFrame(rows)


def lead(validation: Results, ranking: Sequence[str]) -> pd.DataFrame:
    """The first model's paired lead in balanced accuracy over the second. Empty if there is only one."""
    scores = [validation.resampled(name)["balanced_accuracy"] for name in ranking[:2]]
    rows = [{"second": ranking[1]} | estimate(scores[0] - scores[1])] if len(ranking) > 1 else []
    return pd.DataFrame(rows, columns=["second", *ESTIMATE])


def predictive_values(results: Results, name: str) -> pd.DataFrame:
    """By Bayes's rule, from each critical class's sensitivity and specificity, at its own share and at others."""
    values = results.resampled(name)
    rows = []
    for index in critical_classes(results, name):
        sensitivity = values["class_sensitivity"][:, index]
        specificity = values["class_specificity"][:, index]
        for prevalence in sorted({*PREVALENCES, float(np.mean(results.labels == index))}):
            true_positives = prevalence * sensitivity
            true_negatives = (1 - prevalence) * specificity
            false_positives = 1 - prevalence - true_negatives
            false_negatives = prevalence - true_positives
            with np.errstate(invalid="ignore"):  # a model may never give an answer
                shares = {
                    "ppv": true_positives / (true_positives + false_positives),
                    "npv": true_negatives / (true_negatives + false_negatives),
                }
            row = {"class": results.classes[index], "prevalence": prevalence}
            rows += [row | {"metric": metric} | estimate(share) for metric, share in shares.items()]
    return pd.DataFrame(rows, columns=["class", "prevalence", "metric", *ESTIMATE])


def decision_curves(results: Results, name: str) -> pd.DataFrame:
    """Net benefit (Vickers and Elkin 2006): true positives less false ones times the threshold's odds, per image."""
    rows = []
    for index in critical_classes(results, name):
        is_case = results.labels == index
        for threshold in THRESHOLDS:
            worth = np.where(is_case, 1, -threshold / (1 - threshold))
            is_treated = results.predictions[name].probabilities[:, index] >= threshold
            benefits = {"by_model": np.mean(worth * is_treated), "treat_all": worth.mean()}
            rows.append({"class": results.classes[index], "threshold": threshold} | benefits)
    return pd.DataFrame(rows, columns=["class", "threshold", "by_model", "treat_all"])


def cohort_by_part(images: pd.DataFrame) -> pd.DataFrame:
    """The audit's cohort, with each group's images in the training and the test part."""
    table = cohort(images)
    is_test = images["part"] == "test"
    tested = {column: subgroup_of(images, column)[is_test].value_counts() for column in table["by"].unique()}
    test = [tested[column][group] for column, group in zip(table["by"], table["group"], strict=True)]
    return table.assign(training=table["images"] - test, test=test)


def flow(images: pd.DataFrame) -> pd.DataFrame:
    """The images, lesions and known patients of the whole data and of each part."""
    parts = {"all": images} | {part: images[images["part"] == part] for part in ("train", "test")}
    return pd.DataFrame(
        {
            "part": part,
            "images": len(rows),
            "lesions": rows["lesion_id"].nunique(),
            "patients": len(set(rows.get("patient_id", [])) - {""}),
        }
        for part, rows in parts.items()
    )
