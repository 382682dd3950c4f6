"""Scores every model from its stored predictions, and writes the leaderboard and the report's tables."""

import pandas as pd

from dermai.config import Config
from dermai.data.pack import read_manifest
from dermai.data.split import read_split
from dermai.data.tables import write_table
from dermai.ensembles.scored import read_roster
from dermai.evaluation import tables
from dermai.evaluation.figures import RATES, Answers, mean_roc
from dermai.evaluation.paper import METRICS, claims
from dermai.evaluation.results import Results
from dermai.evaluation.statistics import comparisons
from dermai.files import write_json
from dermai.workspace import LEADERBOARD, RAW, REPORTS, SPLIT, SUMMARY, TABLES, predictions_file


def run(config: Config) -> None:
    split, manifest, roster = read_split(SPLIT), read_manifest(RAW), read_roster(config)
    images = split.join(manifest[manifest.columns.intersection(tables.SUBGROUPS)])
    validation = Results(roster, "val", images, config.evaluate)
    test = Results(roster, "test", images, config.evaluate) if config.evaluate.test else None
    shown = test or validation

    leaderboard = tables.leaderboard(validation, test)
    best, board = leaderboard["model"].iloc[0], leaderboard.set_index("model")
    write_table(LEADERBOARD, leaderboard)
    (REPORTS / "predictions").mkdir(exist_ok=True)
    for results in filter(None, (validation, test)):
        for name in roster:
            write_table(predictions_file(name, results.part), tables.predictions(results, name))
    claimed = [{"model": name} | values for name, item in roster.items() if (values := claims(item.model))]
    for name, table in {
        "intervals": tables.intervals(shown),
        "per_class": tables.per_class(shown),
        "per_lesion": tables.per_lesion(shown),
        "families": tables.families(shown),
        "comparisons": comparisons(shown, board["val_balanced_accuracy"].to_dict()),
        "reliability": tables.reliability(shown),
        "misclassification": tables.misclassification(shown),
        "subgroups": tables.subgroups(shown, best),
        "paper": pd.DataFrame(claimed, columns=["model", *METRICS]),
    }.items():
        write_table(TABLES / f"{name}.csv", table)

    answers = tables.predictions(shown, best)
    roc = {"false_positive_rate": RATES, "mean_sensitivity": mean_roc([Answers.from_table(answers)])[0]}
    write_table(REPORTS / "plots/best.csv", answers[["label", "predicted"]])
    write_table(REPORTS / "plots/roc.csv", pd.DataFrame(roc))
    names = ("balanced_accuracy", "accuracy", "auc")
    metrics = {f"val_{name}": board.loc[best, f"val_{name}"] for name in names}
    metrics |= {f"test_{name}": board.loc[best, name] for name in names if test}
    write_json(
        REPORTS / "metrics.json",
        {"best_model": best} | {key: round(value, 4) for key, value in metrics.items() if pd.notna(value)},
    )
    write_json(
        SUMMARY,
        {
            "best": best,
            "part": shown.part,
            "images": len(shown.images),
            "lesions": shown.images["lesion_id"].nunique(),
            "validation_images": len(validation.images),
            "resamples": config.evaluate.resamples,
            "classes": shown.classes,
            "malignant": [shown.classes[index] for index in shown.malignant],
            "data": roster[best].model.data.model_dump(),
            "patients": "patient_id" in manifest,
            "random_weights": any(item.model.settings.get("weights") == "random" for item in roster.values()),
            "members": {name: [member.name for member in item.model.members] for name, item in roster.items()},
            "rules": {name: item.model.rule for name, item in roster.items()},
        },
    )
