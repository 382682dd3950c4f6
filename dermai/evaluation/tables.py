"""The tables of the report, each a plain function of held-out predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dermai.config import TUNED
from dermai.evaluation.audit import subgroup_of
from dermai.evaluation.bootstrap import estimate, estimate_share, lesion_weights
from dermai.evaluation.clinical import ESTIMATE, critical_classes
from dermai.evaluation.metrics import HEADLINE, PER_CLASS, measure, overall
from dermai.evaluation.results import FAMILIES, Results
from dermai.evaluation.statistics import HYPOTHESES
from dermai.inference.decision import decide, not_ruled_out
from dermai.scores import confusion, label_metrics, rank_key

SUBGROUPS = ("source", "clinic", "sex", "age", "skin_type", "site", "image_type", "confirmation")


def leaderboard(validation: Results, test: Results | None) -> pd.DataFrame:
    """Best first, by validation alone. A tie goes to the model with fewer members."""
    folds = validation.images["fold"].to_numpy()
    by_fold = (folds == np.unique(folds)[:, None]).astype(float)
    rows: list[dict[str, Any]] = []
    for name, item in validation.roster.items():
        tested = overall(test.resampled[name]) if test else dict.fromkeys(HEADLINE, np.nan)
        row = {"model": name, "family": item.model.family} | {key: tested.pop(key) for key in HEADLINE}
        row |= {f"val_{key}": value for key, value in overall(validation.measure(name)).items()}
        predicted = validation.predictions[name].predicted
        spread = label_metrics(confusion(validation.labels, predicted, len(validation.classes), by_fold))
        row |= {f"val_{key}_sd": spread[key].std() for key in ("accuracy", "balanced_accuracy")}
        rows.append(row | tested | {"networks": len(item.model.networks), "model_hash": item.model.digest})
    return pd.DataFrame(
        sorted(rows, key=lambda row: rank_key(row["val_balanced_accuracy"], row["networks"], row["model"]))
    )


def predictions(results: Results, name: str) -> pd.DataFrame:
    item = results.predictions[name]
    table = results.images[["image_id", "label"]].assign(predicted=np.array(results.classes)[item.predicted])
    return table.join(pd.DataFrame(item.probabilities, columns=results.classes))


def intervals(results: Results) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": name, "metric": metric} | estimate(values[metric])
        for name, values in results.resampled.items()
        for metric in overall(values)
    )


def per_class(results: Results) -> pd.DataFrame:
    """`coverage` is how often the true class is among those that are not ruled out."""
    rows = []
    is_class = np.eye(len(results.classes))[results.labels]
    counts = results.weights @ is_class
    for name, values in results.resampled.items():
        item = results.predictions[name]
        sets = not_ruled_out(results.roster[name].model.set_thresholds, item.probabilities, item.predicted)
        columns = {metric: values[f"class_{metric}"] for metric in PER_CLASS}
        columns["coverage"] = results.weights @ (is_class * sets) / np.where(counts > 0, counts, np.nan)
        columns["set_size"] = results.weights @ (is_class * sets.sum(1)[:, None]) / np.where(counts > 0, counts, np.nan)
        for index, label in enumerate(results.classes):
            cases = results.images["group"][results.labels == index].nunique()
            others = results.images["group"][results.labels != index].nunique()
            lesions = {"sensitivity": cases, "coverage": cases, "specificity": others}
            for metric, column in columns.items():
                row = {"model": name, "class": label, "images": int(counts[0, index]), "metric": metric}
                rows.append(row | estimate_share(column[:, index], lesions.get(metric, 0)))
    return pd.DataFrame(rows)


def per_lesion(results: Results) -> pd.DataFrame:
    """A lesion's probabilities are the mean over its photos, and its label follows the same decision rule."""
    keys = [results.images["lesion_id"], pd.Series(results.labels)]
    lesions = results.images.groupby(keys)["group"].first()
    labels = lesions.index.get_level_values(1).to_numpy()
    weights = lesion_weights(lesions.to_numpy(), results.settings.resamples)
    rows = []
    for name, item in results.predictions.items():
        probabilities = pd.DataFrame(item.probabilities).groupby(keys).mean().to_numpy()
        predicted = decide(results.roster[name].model.decision_weights, probabilities)
        values = measure(labels, probabilities, predicted, weights)
        rows += [{"model": name, "lesions": len(labels), "metric": key} | estimate(values[key]) for key in HEADLINE]
    return pd.DataFrame(rows)


def families(results: Results) -> pd.DataFrame:
    """Each family's mean, then the paper's three differences."""
    present = {family: names for family in FAMILIES if (names := results.family(family))}
    means = {FAMILIES[family]: {key: results.mean(names, key) for key in HEADLINE} for family, names in present.items()}
    for first, second in ((FAMILIES[first], FAMILIES[second]) for first, second in HYPOTHESES.values()):
        if first in means and second in means:
            means[f"{first} minus {second}"] = {key: means[first][key] - means[second][key] for key in HEADLINE}
    return pd.DataFrame(
        {"family": family, "metric": key} | estimate(values)
        for family, row in means.items()
        for key, values in row.items()
    )


def _wrong(results: Results) -> pd.DataFrame:
    """Images x the paper's families' models. `tuned` is a choice among them, and would count its members twice."""
    names = [name for name, item in results.roster.items() if item.model.family != TUNED]
    return pd.DataFrame({name: results.predictions[name].predicted != results.labels for name in names})


def misclassification(results: Results) -> pd.DataFrame:
    """Equation 21, hardest first. Ties go to the image whose true class got the least probability."""
    wrong = _wrong(results)
    images = np.arange(len(results.labels))
    mean = np.mean([results.predictions[name].probabilities for name in wrong], axis=0)
    votes = np.sum([np.eye(len(results.classes))[results.predictions[name].predicted] for name in wrong], axis=0)
    table = results.images[["image_id", "lesion_id", "label"]].assign(
        misclassification_rate=wrong.mean(axis=1),
        true_class_probability=mean[images, results.labels],
        commonest_answer=np.array(results.classes)[votes.argmax(1)],
    )
    return table.sort_values(["misclassification_rate", "true_class_probability"], ascending=[False, True])


def reliability(results: Results) -> pd.DataFrame:
    """Equations 19 and 20: 100 minus the mean misclassification rate, in percent."""
    wrong = _wrong(results)
    groups = {title: results.family(family) for family, title in FAMILIES.items() if family != TUNED}
    rows = []
    for title, names in (groups | {"All": list(wrong)}).items():
        if names:
            rates = wrong[names].mean(axis=1).to_numpy()
            index = 100 * (1 - results.weights @ rates / results.weights.sum(1))
            counts = {
                "models": len(names),
                "always_wrong": int((rates == 1).sum()),
                "never_wrong": int((rates == 0).sum()),
            }
            rows.append({"family": title} | counts | estimate(index))
    return pd.DataFrame(rows)


def subgroups(results: Results, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each subgroup's overall scores, and its sensitivity and specificity for each critical class."""
    overall_rows = []
    critical_rows = []
    for column, group, images in _subgroups_of(results.images):
        weights = lesion_weights(images["group"].to_numpy(), results.settings.resamples)
        measured = results.measure(name, images.index.to_numpy(), weights)
        lesions = images["lesion_id"].nunique()
        row = {"model": name, "by": column, "group": group, "images": len(images)}
        for metric in ("accuracy", "balanced_accuracy", "auc"):
            share = estimate_share(measured[metric], lesions if metric == "accuracy" else 0)
            counts = {"lesions": lesions, "classes": images["label"].nunique()}
            overall_rows.append(row | counts | {"metric": metric} | share)
        for index in critical_classes(results, name):
            is_case = images["label"] == results.classes[index]
            for metric, counted in (("sensitivity", is_case), ("specificity", ~is_case)):
                share = estimate_share(measured[f"class_{metric}"][:, index], images["group"][counted].nunique())
                cases = {"class": results.classes[index], "cases": is_case.sum()}
                critical_rows.append(row | cases | {"metric": metric} | share)
    keys = ["model", "by", "group", "images"]
    return (
        pd.DataFrame(overall_rows, columns=[*keys, "lesions", "classes", "metric", *ESTIMATE]),
        pd.DataFrame(critical_rows, columns=[*keys, "class", "cases", "metric", *ESTIMATE]),
    )


def _subgroups_of(images: pd.DataFrame) -> Iterator[tuple[str, Any, pd.DataFrame]]:
    for column in (column for column in SUBGROUPS if column in images):
        groups = subgroup_of(images, column)
        if column != "source" or groups.nunique() > 1:
            for group, members in images.groupby(groups, observed=True):
                yield column, group, members
