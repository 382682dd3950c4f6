"""Registers an adapted model as a version of its own."""

import mlflow
import pandas as pd
from mlflow import MlflowClient

from dermai.config import PARAMS, TUNED, load_config
from dermai.errors import InputError
from dermai.files import value_digest
from dermai.inference.predictor import StoredModel
from dermai.inference.saved import ADAPTED, Locator, SavedModel
from dermai.tracking.details import display_tags, log_dataset
from dermai.tracking.models import Bundle, log_model, register_version
from dermai.tracking.registry import CURRENT, MODEL_ID, aliased, registered_name
from dermai.tracking.runs import Experiment, log
from dermai.tracking.store import EXPERIMENT
from dermai.workspace.paths import find_root


def check_name_is_free(client: MlflowClient, name: str) -> None:
    """An earlier adapted model may get a new version, but no trained model gives up its name."""
    holder = aliased(client, registered_name(name), CURRENT)
    root = find_root()
    config = load_config(root / PARAMS) if root else None
    is_listed = config and name in (*config.networks, *config.ensembles)
    if (
        is_listed
        or name == TUNED
        or name.startswith(("tl-", "aetl-"))
        or (holder and holder.version.tags.get("family") != ADAPTED)
    ):
        raise InputError(f"{name} is the name of a trained model. Choose another --name.")


def register_adapted(
    client: MlflowClient, model: SavedModel, parent: StoredModel, locate: Locator, held_out: pd.DataFrame
) -> str:
    """Returns its URI. It holds its own copy of the parent's files, so it outlives the parent's version."""
    experiment = Experiment(client, EXPERIMENT)
    mlflow.set_experiment(experiment_id=experiment.id)
    key = value_digest(model.digest)
    if key not in experiment.runs:
        tags = {"family": ADAPTED, "data": model.data.source, "parent": parent.version}
        tags |= display_tags(model)
        with experiment.new_run(key, model.name, tags) as run_id:
            model_id = log_model(run_id, Bundle(model=model, locate=locate, validation=held_out, member_ids={}))
            scores = {f"local_{name}": value for name, value in model.validation.items()}
            params = model.settings | {"parent": parent.version}
            dataset = log_dataset(client, run_id, model)
            log(client, run_id, scores, params, {MODEL_ID: model_id}, model_id=model_id, dataset=dataset)
    run = experiment.runs[key]
    number = register_version(client, model, run.data.tags[MODEL_ID], run.info.run_id, current=True)
    client.set_model_version_tag(registered_name(model.name), number, "parent", parent.version)
    return f"models:/{registered_name(model.name)}/{number}"
