"""Lays out the stored results as the report's tables and figures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from dermai.data.diagnoses import full_name
from dermai.evaluation.curves import Answers, mean_roc
from dermai.evaluation.metrics import HEADLINE, PER_CLASS
from dermai.evaluation.results import FAMILIES
from dermai.evaluation.summary import Summary
from dermai.report import figures
from dermai.report.display import TITLES, Table, number, p_value, spread

LISTED_LABELS = 30
PAPER_TABLES = ("families", "hypothesis", "hypothesis_tests", "reliability", "paper")
EXPERIMENT_METRICS = ("balanced_accuracy", "accuracy", "auc", "precision", "recall", "macro_f1", "kappa")


@dataclass(frozen=True)
class Report:
    summary: Summary
    board: pd.DataFrame
    """The leaderboard, indexed by model."""
    data: Mapping[str, pd.DataFrame]
    answers: Mapping[str, Answers]

    @property
    def best(self) -> str:
        return self.summary.best

    @property
    def part(self) -> str:
        return "test part" if self.summary.part == "test" else "validation folds"

    @property
    def has_paper_roster(self) -> bool:
        return {"tl", "aetl", "ebdl", "aeebdl"} <= set(self.board["family"])

    def family(self, family: str) -> list[str]:
        """Its models, best on validation first."""
        return list(self.board.index[self.board["family"] == family])

    def scores(self, metrics: tuple[str, ...]) -> dict[str, dict[str, Any]]:
        return {row["Model"]: row for row in spread(self.data["intervals"], {"model": "Model"}, metrics)}

    def tables(self) -> dict[str, Table]:
        tables = {name: Table.of(caption, records) for name, caption, records in self._tables() if records}
        if not self.has_paper_roster:
            return {name: table for name, table in tables.items() if name not in PAPER_TABLES}
        return tables | {"experiment_" + family: table for family, table in self._experiments()}

    def _tables(self) -> Iterator[tuple[str, str, list[dict[str, Any]]]]:
        data, best, on = self.data, self.best, f"on the {self.part}"
        scores = self.scores(("balanced_accuracy", "accuracy", "auc", "macro_f1", "kappa", "ece"))
        ranked_by = {"Validation balanced accuracy": "val_balanced_accuracy", "Validation AUC": "val_auc"}
        ranked = [
            {"Model": name, **{title: row[column] for title, column in ranked_by.items()}} | scores[name]
            for name, row in self.board.iterrows()
        ]
        yield "leaderboard", f"All models, ranked on validation and scored {on}.", ranked
        yield (
            "families",
            f"Family means and their differences {on} (the paper's tables 3, 5 and 7).",
            spread(data["families"], {"family": "Family"}, EXPERIMENT_METRICS),
        )
        for kind, caption in {
            "hypothesis": f"The paper's hypotheses: the difference in mean balanced accuracy {on}.",
            "member": f"Each ensemble against its best member on validation: balanced accuracy {on}.",
            "attention": f"Attention against none, by backbone: balanced accuracy {on}.",
        }.items():
            rows = data["comparisons"][data["comparisons"]["kind"] == kind].to_dict("records")
            yield kind, caption, [_comparison(row) for row in rows]
        rows = data["comparisons"].query("kind == 'hypothesis'").assign(verdict="").to_dict("records")
        caption = "The same differences over lesions alone. These intervals and tests decide nothing."
        yield "hypothesis_tests", caption, [_comparison(row) for row in rows]
        classes = data["per_class"].assign(name=data["per_class"]["class"].map(full_name))
        columns, of_best = {"name": "Class", "images": "Images"}, classes[classes["model"] == best]
        yield "classes", f"{best} by class, {on}.", spread(of_best, columns, PER_CLASS)
        yield (
            "sets",
            f"{best}: how often the true class is not ruled out, {on}.",
            spread(of_best, columns, ("coverage", "set_size")),
        )
        yield "all_classes", f"Every model by class, {on}.", spread(classes, {"model": "Model"} | columns, PER_CLASS)
        yield (
            "lesions",
            f"Scores per lesion {on}, from the mean of each lesion's photos.",
            spread(data["per_lesion"], {"model": "Model"}, ("balanced_accuracy", "accuracy", "auc", "macro_f1")),
        )
        screening = [row for row in self.scores(("specificity_at_95_sensitivity",)).values() if len(row) > 1]
        yield "screening", f"Malignant ({', '.join(self.summary.malignant)}) against the rest, {on}.", screening
        keys = {"by": "By", "group": "Group", "images": "Images", "lesions": "Lesions", "classes": "Classes"}
        yield (
            "subgroups",
            f"{best} by subgroup, {on}.",
            spread(data["subgroups"], keys, ("accuracy", "balanced_accuracy", "auc")),
        )
        yield (
            "reliability",
            f"The reliability index {on}, in percent (equations 19 to 21).",
            [
                {
                    "Family": row["family"],
                    "Models": row["models"],
                    "Reliability": number(row["value"], row["low"], row["high"], ".1f"),
                }
                | {"Images that all get right": row["never_wrong"], "Images that all get wrong": row["always_wrong"]}
                for row in data["reliability"].to_dict("records")
            ],
        )
        ours = self.scores(HEADLINE)
        yield (
            "paper",
            f"The paper's claims beside our figures {on}.",
            [
                {"Model": row["model"]}
                | {
                    f"{TITLES[key]}, {who}": value
                    for key in ("accuracy", "auc", "macro_f1", "kappa")
                    for who, value in (("claimed", row[key]), ("ours", ours[row["model"]][TITLES[key]]))
                }
                for row in data["paper"].to_dict("records")
            ],
        )
        titles = {"image_id": "Image", "label": "Label", "likeliest": "Likeliest class"}
        titles["label_probability"] = "Probability of its label"
        suspects = data["label_errors"].head(LISTED_LABELS)[list(titles)].rename(columns=titles).to_dict("records")
        yield "label_errors", f"The likeliest wrong labels, by {best}'s out-of-fold probabilities.", suspects
        yield (
            "duplicates",
            "Photos that look like one lesion but have different lesion ids.",
            [
                {"Image": row["image_a"], "Other image": row["image_b"], "Matching keypoints": row["matches"]}
                | {"Similarity": row["similarity"], "Kept together": "yes" if row["confident"] == "True" else "no"}
                for row in data["duplicates"].to_dict("records")
            ],
        )

    def _experiments(self) -> Iterator[tuple[str, Table]]:
        scores = self.scores(EXPERIMENT_METRICS)
        for family, paper_table in {"tl": 1, "ebdl": 2, "aetl": 4, "aeebdl": 6}.items():
            records = []
            for name in filter(self.family(family).__contains__, scores):
                record = scores[name] | {"Accuracy SD over folds": self.board.loc[name, "val_accuracy_sd"]}
                if members := self.summary.members[name]:
                    record |= {"Rule": self.summary.rules[name], "Members": ", ".join(members)}
                records.append(record)
            if records:
                yield (
                    family,
                    Table.of(
                        f"{FAMILIES[family]} models on the {self.part} (the paper's table {paper_table}).", records
                    ),
                )

    def model_figures(self, name: str) -> dict[str, Figure]:
        where = f"{name}, {self.part}"
        answers = self.answers[name]
        return {
            "roc": figures.roc_figure(f"ROC curves: {where}", answers.roc()),
            "confusion": figures.confusion_figure(f"Confusion matrix: {where}", answers),
        }

    def figures(self) -> dict[str, Figure]:
        scores = self.data["intervals"].query("metric == 'balanced_accuracy'").set_index("model").loc[self.board.index]
        scores = scores.assign(name=scores.index, group=self.board["family"].map(FAMILIES))
        drawn = {
            "ranking": figures.interval_figure(
                "In the order of the validation ranking", f"Balanced accuracy, {self.part}", scores
            )
        }
        drawn |= {f"best_{kind}": figure for kind, figure in self.model_figures(self.best).items()}
        leaders = {family: names[0] for family in FAMILIES if (names := self.family(family))}
        drawn["calibration"] = figures.calibration_figure(
            f"Calibration, {self.part}", {name: self.answers[name] for name in leaders.values()}
        )
        return drawn | self._paper_figures(leaders) if self.has_paper_roster else drawn

    def _paper_figures(self, leaders: Mapping[str, str]) -> dict[str, Figure]:
        """Their files are named after the paper's figures 15 to 20."""
        drawn = {}
        for figure, family in {15: "tl", 17: "aetl", 19: "aeebdl"}.items():
            if name := leaders.get(family):
                drawn[f"roc_{figure}"] = figures.roc_figure(
                    f"ROC curves of the best {FAMILIES[family]}: {name}", self.answers[name].roc()
                )
        for figure, pair in {16: ("tl", "ebdl"), 18: ("tl", "aetl"), 20: ("aetl", "aeebdl")}.items():
            if set(pair) <= set(leaders):
                groups = {f"mean {FAMILIES[family]}": self.family(family) for family in pair}
                groups = {leaders[family]: [leaders[family]] for family in pair} if figure == 20 else groups
                curves = {title: mean_roc([self.answers[name] for name in names]) for title, names in groups.items()}
                title = f"ROC curves of {FAMILIES[pair[0]]} and {FAMILIES[pair[1]]}, mean over classes"
                drawn[f"roc_{figure}"] = figures.roc_figure(title, curves)
        return drawn


def _comparison(row: Mapping[str, Any]) -> dict[str, Any]:
    record = {"Comparison": row["comparison"]}
    if row["verdict"]:
        deciding = number(row["value"], row["deciding_low"], row["deciding_high"], "+.3f")
        return record | {"Verdict": row["verdict"], "Difference, with the deciding interval": deciding}
    return record | {
        "Difference": number(row["value"], row["low"], row["high"], "+.3f"),
        "Rank-biserial r": number(row["rank_biserial"], form="+.2f"),
        "Wilcoxon p": p_value(row["p"]),
        "Holm-corrected p": p_value(row["p_holm"]),
    }
