"""Runs for the report and the studies, in experiments of their own."""

import pandas as pd
from mlflow import MlflowClient

from dermai.config import Config
from dermai.data.tables import read_table
from dermai.evaluation.metrics import HEADLINE
from dermai.files import file_digest, value_digest
from dermai.tracking.roster import origin_tags
from dermai.tracking.runs import Experiment, log
from dermai.workspace.paths import LEADERBOARD, PUBLICATION, REPORT, REPORTS
from dermai.workspace.stamps import current_study


def track_report(config: Config, client: MlflowClient) -> None:
    experiment, key = Experiment(client, "dermai-reports"), file_digest(REPORT)
    if key not in experiment.runs:
        with experiment.new_run(key, f"report {config.preset}", origin_tags()) as run_id:
            for path in (REPORT, LEADERBOARD):
                client.log_artifact(run_id, str(path))
            client.log_artifacts(run_id, str(PUBLICATION), PUBLICATION.name)


def track_studies(config: Config, client: MlflowClient) -> None:
    if current_study(config, "leakage"):
        experiment, path = Experiment(client, "dermai-leakage-study"), REPORTS / "leakage.csv"
        for (protocol, model), seeds in pd.read_csv(path).groupby(["protocol", "model"], sort=False):
            if (key := value_digest(file_digest(path), protocol, model)) not in experiment.runs:
                leaky = protocol != "lesion"
                name = f"{'LEAKY ' if leaky else ''}{model} by {protocol} protocol"
                with experiment.new_run(key, name, {"leaky": str(leaky).lower()}) as run_id:
                    metrics = {f"claimed_{metric}": seeds[metric].mean() for metric in HEADLINE}
                    metrics |= seeds.filter(like="unseen_").mean().to_dict()
                    log(client, run_id, metrics, {"protocol": protocol, "model": model, "seeds": len(seeds)})
    if current_study(config, "training_size"):
        experiment, path = Experiment(client, "dermai-training-size-study"), REPORTS / "training_size.csv"
        for row in pd.read_csv(path).to_dict("records"):
            params = {name: row.pop(name) for name in ("model", "family", "folds")}
            if (key := value_digest(params, row)) not in experiment.runs:
                with experiment.new_run(key, f"{params['model']} K{params['folds']}", {}) as run_id:
                    log(client, run_id, row, params)
    if current_study(config, "clinics"):
        experiment = Experiment(client, "dermai-clinics-study")
        for (clinic, model), rows in read_table(REPORTS / "clinics.csv").groupby(["clinic", "model"], sort=False):
            scores = dict(
                zip("outside_" + rows["metric"] + "_" + rows["class"], pd.to_numeric(rows["value"]), strict=True)
            )
            if (key := value_digest(clinic, model, scores)) not in experiment.runs:
                with experiment.new_run(key, f"{model} without {clinic}", {}) as run_id:
                    log(client, run_id, scores, {"model": model, "held_out": clinic})
