"""The tables of the report, each a plain function of held-out predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dermai.config import TUNED
from dermai.evaluation.audit import subgroup_of
from dermai.evaluation.bootstrap import estimate, estimate_class, estimate_share, lesion_weights
from dermai.evaluation.clinical import ESTIMATE, critical_classes
from dermai.evaluation.metrics import HEADLINE, PER_CLASS, measure, overall, set_metrics
from dermai.evaluation.ranking import rank_models
from dermai.evaluation.results import FAMILIES, Results
from dermai.evaluation.statistics import HYPOTHESES
from dermai.inference.decision import decide, not_ruled_out
from dermai.scores import confusion, label_metrics

SUBGROUPS = ("source", "clinic", "sex", "age", "skin_type", "site", "image_type", "confirmation")


def leaderboard(validation: Results, test: Results | None) -> pd.DataFrame:
    """Best first, by validation alone."""
    folds = validation.images["fold"].to_numpy()
    by_fold = (folds == np.unique(folds)[:, None]).astype(float)
    rows: list[dict[str, Any]] = []
    for rank, name in enumerate(rank_models(validation), 1):
        item = validation.roster[name]
        tested = overall(test.resampled(name)) if test else dict.fromkeys(HEADLINE, np.nan)
        row = {"model": name, "family": item.model.family} | {key: tested.pop(key) for key in HEADLINE}
        row |= {f"val_{key}": value for key, value in overall(validation.measure(name)).items()}
        predicted = validation.predictions[name].predicted
        spread = label_metrics(confusion(validation.labels, predicted, len(validation.classes), by_fold))
        row |= {f"val_{key}_sd": spread[key].std() for key in ("accuracy", "balanced_accuracy")}
        facts = {"networks": len(item.model.networks), "model_hash": item.model.digest, "val_rank": rank}
        rows.append(row | tested | facts)
    return pd.DataFrame(rows)


def predictions(results: Results, name: str) -> pd.DataFrame:
    item = results.predictions[name]
    table = results.images[["image_id", "label"]].assign(predicted=np.array(results.classes)[item.predicted])
    return table.join(pd.DataFrame(item.probabilities, columns=results.classes))


def intervals(results: Results) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": name, "metric": metric} | estimate(results.resampled(name)[metric])
        for name in results.roster
        for metric in overall(results.resampled(name))
    )


def per_class(results: Results) -> pd.DataFrame:
    """`coverage` is how often the true class is among those that are not ruled out."""
    rows = []
    groups = results.images["group"].to_numpy()
    for name, item in results.predictions.items():
        is_kept = not_ruled_out(results.roster[name].model.set_thresholds, item.probabilities, item.predicted)
        values = results.resampled(name) | set_metrics(results.labels, is_kept, results.weights)
        for index, label in enumerate(results.classes):
            row = {"model": name, "class": label, "images": int(np.sum(results.labels == index))}
            scores = estimate_class(values, index, results.labels, groups)
            rows += [row | {"metric": metric} | scores[metric] for metric in (*PER_CLASS, "coverage", "set_size")]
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
        labels = results.labels[images.index]
        row = {"model": name, "by": column, "group": group, "images": len(images)}
        for metric in ("accuracy", "balanced_accuracy", "auc"):
            share = estimate_share(measured[metric], images["group"].nunique() if metric == "accuracy" else 0)
            counts = {"lesions": images["lesion_id"].nunique(), "classes": images["label"].nunique()}
            overall_rows.append(row | counts | {"metric": metric} | share)
        for index in critical_classes(results, name):
            cases = {"class": results.classes[index], "cases": np.sum(labels == index)}
            scores = estimate_class(measured, index, labels, images["group"].to_numpy())
            for metric in ("sensitivity", "specificity"):
                critical_rows.append(row | cases | {"metric": metric} | scores[metric])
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
