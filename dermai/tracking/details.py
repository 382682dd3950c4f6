"""What MLflow's pages show of a model beside its scores: a description, a colour, its data and its versions."""

import json

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag

from dermai import NOTICE
from dermai.inference.saved import SavedModel

COLOURS = {"tl": "#1f77b4", "ebdl": "#ff7f0e", "aetl": "#2ca02c", "aeebdl": "#d62728", "tuned": "#9467bd"}
OTHER_COLOUR = "#7f7f7f"


def describe(model: SavedModel) -> str:
    if model.parent:
        kind = f"`{model.parent.name}`, adapted to one clinic"
    elif model.members:
        names = ", ".join(f"`{member.name}`" for member in model.members)
        kind = f"An ensemble of {names}, by the rule `{model.rule}`"
    else:
        head = "an attention head" if model.family == "aetl" else "a plain head"
        kind = f"A network on the backbone `{model.backbone}`, with {head}"
    images = sum(model.data.images.values())
    pictures = "generated pictures" if model.generated else "images"
    return f"{kind}. It learned {len(model.classes)} classes from {images:,} {pictures}. {NOTICE}"


def display_tags(model: SavedModel) -> dict[str, str]:
    return {"mlflow.note.content": describe(model), "mlflow.runColor": COLOURS.get(model.family, OTHER_COLOUR)}


def log_dataset(client: MlflowClient, run_id: str, model: SavedModel) -> Dataset:
    data = model.data
    dataset = Dataset(
        name=" + ".join(data.sources)[:200] or data.source,
        digest=data.data_digest[:8] + data.split_digest[:8],
        source_type="local",
        source=json.dumps({"uri": "data/raw"}),
        profile=json.dumps({"num_rows": sum(data.images.values())}),
    )
    client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])
    return dataset


def annotate_logged_model(client: MlflowClient, model: SavedModel, model_id: str, run_id: str | None) -> None:
    """Its page lists its versions from a tag, which only MLflow's own `register_model` sets."""
    versions = client.search_model_versions(f"run_id = '{run_id}'")
    links = [{"name": item.name, "version": str(item.version)} for item in versions]
    tags = {"mlflow.modelVersions": json.dumps(links), "mlflow.note.content": describe(model)}
    client.set_logged_model_tags(model_id, tags)
