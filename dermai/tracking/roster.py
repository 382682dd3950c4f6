"""A run and a registered version for each of the workspace's models."""

import getpass
import math
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow import MlflowClient

from dermai.config import Config, read_yaml
from dermai.console import progress
from dermai.data.pack import read_manifest
from dermai.data.tables import read_table
from dermai.ensembles.scored import model_folders
from dermai.evaluation.summary import read_summary
from dermai.files import file_digest, read_json, value_digest
from dermai.inference.saved import ADAPTED, SavedModel, locator, read_model
from dermai.tracking.details import annotate_logged_model, display_tags, log_dataset
from dermai.tracking.models import Bundle, log_model, register_version, restore_files
from dermai.tracking.registry import CURRENT, MODEL_ID, current_models, registered_name
from dermai.tracking.runs import Experiment, log
from dermai.tracking.store import EXPERIMENT, git_value
from dermai.tracking.ui import save_ranking_view
from dermai.training.timing import training_seconds
from dermai.training.trained import read_trained
from dermai.workspace.paths import (
    FIGURES,
    LEADERBOARD,
    NETWORKS,
    RAW,
    SPLIT,
    TABLES,
    TRAINED,
    is_temporary_copy,
    predictions_file,
)

RESULTS = "dermai.results"


def track_models(config: Config, client: MlflowClient) -> None:
    experiment = Experiment(client, EXPERIMENT)
    folders = model_folders(config)
    logged: dict[str, str] = {}
    mlflow.set_experiment(experiment_id=experiment.id)
    locate = locator([NETWORKS, *(TRAINED / name for name in config.backbones)])
    scores = _scores()
    origin = origin_tags()
    keys = set()
    images = read_table(SPLIT)[["image_id", "group", "fold"]].join(read_manifest(RAW)["pixel_hash"])
    for name, folder in progress("Tracking", folders.items(), unit="model"):
        model = read_model(folder / f"{name}.json")
        # An ensemble's run stands on its members' runs, and is logged again if one of them was deleted.
        member_ids = {member.name: logged[member.name] for member in model.members}
        key = value_digest(model.digest, list(member_ids.values()))
        answers = read_table(predictions_file(name, "val"))[["image_id", "label", "predicted"]]
        bundle = Bundle(model=model, locate=locate, validation=answers.merge(images), member_ids=member_ids)
        if key in experiment.runs and not restore_files(client, experiment.runs[key].data.tags[MODEL_ID], bundle):
            client.delete_run(experiment.runs.pop(key).info.run_id)
        if key not in experiment.runs:
            tags = origin | {"family": model.family, "data": model.data.source, "preset": config.preset}
            backbones = {item.backbone for item, _ in model.networks if item.backbone}
            seconds = sum(map(training_seconds, backbones))
            with experiment.new_run(key, name, tags, 0 if math.isnan(seconds) else seconds) as run_id:
                model_id = log_model(run_id, bundle)
                log(client, run_id, _curves(model), _params(model), {MODEL_ID: model_id})
                log(client, run_id, {"training_seconds": seconds})
                if (trials := folder / f"{name}.trials.json").exists():
                    _log_trials(client, run_id, pd.DataFrame(read_json(trials)))
        found = experiment.runs[key]
        run_id = found.info.run_id
        logged[name] = found.data.tags[MODEL_ID]
        figures = FIGURES / "models" / name
        results = value_digest(
            scores[name], display_tags(model), [file_digest(path) for path in sorted(figures.iterdir())]
        )
        if found.data.tags.get(RESULTS) != results:
            client.log_artifacts(run_id, str(figures))
            dataset = log_dataset(client, run_id, model)
            annotate_logged_model(client, model, logged[name], run_id)
            tags = display_tags(model) | {RESULTS: results}
            log(client, run_id, scores[name], tags=tags, model_id=logged[name], dataset=dataset)
        register_version(client, model, logged[name], run_id, current=not is_temporary_copy())
        keys.add(key)
    if not is_temporary_copy():
        _mark_current(experiment, keys, set(folders))
    save_ranking_view(client)


def _mark_current(experiment: Experiment, keys: set[str], names: set[str]) -> None:
    """Adapted models do not come from the pipeline, and stay as they are."""
    for key, found in experiment.runs.items():
        value = str(key in keys).lower()
        if found.data.tags.get("family") != ADAPTED and found.data.tags.get(CURRENT) != value:
            experiment.client.set_tag(found.info.run_id, CURRENT, value)
    for name, item in current_models(experiment.client).items():
        if name not in names and item.version.tags.get("family") != ADAPTED:
            experiment.client.delete_registered_model_alias(registered_name(name), CURRENT)


def _scores() -> dict[str, dict[str, float]]:
    board = (
        read_table(LEADERBOARD)
        .set_index("model")
        .drop(columns=["family", "networks", "model_hash"])
        .apply(pd.to_numeric)
    )
    board = board.rename(columns=lambda name: name if name.startswith("val_") else f"test_{name}")
    scores = {str(name): row.dropna().to_dict() for name, row in board.iterrows()}
    part = read_summary().part
    classes = read_table(TABLES / "per_class.csv")
    for row in classes[(classes["metric"] == "sensitivity") & (classes["value"] != "")].to_dict("records"):
        scores[row["model"]][f"{part}_sensitivity_{row['class']}"] = float(row["value"])
    return scores


def origin_tags() -> dict[str, str]:
    """The git commit, and DVC's hashes of the data."""
    stages = read_yaml(Path("dvc.lock"))["stages"]
    outputs = [output for stage in ("ingest", "split", "augment") for output in stages[stage]["outs"]]
    tags = {f"dvc.{output['path']}": output["md5"] for output in outputs} | {"mlflow.user": getpass.getuser()}
    if commit := git_value("rev-parse", "--verify", "--quiet", "HEAD"):
        tags |= {"mlflow.source.git.commit": commit}
    return tags


def _params(model: SavedModel) -> dict[str, Any]:
    weights = zip(model.members, model.rule_parameters.get("weights", []), strict=False)
    return model.settings | {f"weight_{member.name}": round(weight, 4) for member, weight in weights}


def _curves(model: SavedModel) -> dict[str, list[float]]:
    if not model.backbone:
        return {}
    curves = read_trained(TRAINED / model.backbone, model.family).curves
    return pd.DataFrame(curves).add_prefix("epoch_").to_dict("list")


def _log_trials(client: MlflowClient, run_id: str, trials: pd.DataFrame) -> None:
    losses = trials["loss"]
    log(client, run_id, {"optuna_loss": losses.tolist(), "optuna_best_loss": losses.cummin().tolist()})
    client.log_table(run_id, trials, "optuna_trials.json")
