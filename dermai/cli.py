"""The command line. Each command imports what it needs, so that `--help` is instant."""

import importlib
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dermai import NOTICE
from dermai.errors import InputError, Refusal

app = typer.Typer(
    help=f"Train, compare, promote and use skin-lesion classifiers. {NOTICE}",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SOURCES = "generated, ham10000, isic2018-test, a folder or a zip."
Source = Annotated[str, typer.Argument(help=SOURCES)]
Labels = Annotated[Path | None, typer.Option(help="The label table, if it is not in the source.")]
Model = Annotated[
    str | None, typer.Option(help="A model's name, a models:/ URI or an exported folder. Default: the champion.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Reason = Annotated[str | None, typer.Option(help="Why, for the record.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    isic = "isic"


class Study(StrEnum):
    leakage = "leakage"
    training_size = "training-size"


def _source(text: str) -> str | Path:
    from dermai.config import named_or_path

    return named_or_path(text)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    preset: Annotated[
        str | None,
        typer.Option(help="demo, quick, standard, hub, paper or best. Default: demo, or hub if --data is given."),
    ] = None,
    data: Annotated[str | None, typer.Option(help=SOURCES)] = None,
    labels: Labels = None,
    backbone: Annotated[
        str | None, typer.Option(help="Train this one alone: an architecture's name, timm/NAME or an ONNX file.")
    ] = None,
) -> None:
    """Make a workspace, switch this one to another preset or data, or upgrade it."""
    import shlex

    from dermai.workspace.init import init_workspace

    init_workspace(folder, preset, _source(data) if data else None, labels, backbone)
    change = "" if folder.resolve() == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    typer.echo(f"Ready. Next: {change}dvc repro", err=True)


@app.command()
def check(source: Source, labels: Labels = None, as_json: AsJson = False) -> None:
    """Read a data set as training would, and say what is in it or what is wrong."""
    from dermai.data.sources.dataset import open_dataset

    with open_dataset(_source(source), labels) as dataset:
        table = dataset.table
    classes = table["label"].value_counts().sort_index().to_dict()
    lesions = table["lesion_id"].nunique()
    columns = [column for column in table.columns if column != "pixel_hash"]
    if as_json:
        print(json.dumps({"images": len(table), "lesions": lesions, "classes": classes, "columns": columns}))
    else:
        print(f"{len(table):,} images of {lesions:,} lesions, with {', '.join(columns)}")
        print(*(f"{count:>8,}  {name}" for name, count in classes.items()), sep="\n")


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Open the MLflow UI on this workspace's store."""
    from dermai.tracking.store import serve_ui

    serve_ui(port)


@app.command()
def study(name: Study) -> None:
    """Run a study as a DVC pipeline, and add its results to the report."""
    from dermai.workspace.tools import run_study

    raise typer.Exit(run_study(name.value))


@app.command()
def promote(
    model: Annotated[
        str | None, typer.Argument(help="A name or a models:/ URI. Default: the best on validation.")
    ] = None,
    reason: Reason = None,
    new_data: Annotated[
        bool, typer.Option("--new-data", help="Replace a champion from other data or another split, without comparing.")
    ] = False,
) -> None:
    """Make a model the champion, if it passes the gate."""
    from dermai.serving.references import look_up
    from dermai.tracking import champion

    champion.promote(model, reason, new_data, print)
    look_up(None)  # while MLflow is imported, so that the next prediction starts at once


@app.command()
def rollback(reason: Reason = None) -> None:
    """Restore the previous champion."""
    from dermai.serving.references import look_up
    from dermai.tracking import champion

    champion.rollback(reason, print)
    look_up(None)


@app.command()
def predict(
    paths: Annotated[list[Path], typer.Argument(help="Image files and folders.")],
    model: Model = None,
    output: Annotated[Format, typer.Option("--format")] = Format.table,
    explain: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a heat map for each image here.")] = None,
) -> None:
    """Classify images."""
    from dermai.serving.batch import predict_files

    predict_files(paths, model, output.value, explain)


@app.command()
def evaluate(source: Source, model: Model = None, labels: Labels = None, as_json: AsJson = False) -> None:
    """Score a model on outside labelled data, leaving out what it was trained on."""
    from dermai.serving.outside import describe, evaluate_outside
    from dermai.serving.references import load_predictor

    result = evaluate_outside(load_predictor(model), _source(source), labels)
    print(json.dumps(result) if as_json else describe(result))


@app.command()
def export(folder: Annotated[Path, typer.Argument(metavar="DIR")], model: Model = None) -> None:
    """Write a folder that predicts without the registry."""
    from dermai.serving.export import export_model

    export_model(folder, model)


@app.command()
def serve(
    model: Model = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="There is no login, so think before you leave loopback.")] = "127.0.0.1",
) -> None:
    """Serve a web page and an HTTP API."""
    from dermai.serving.server import run_server

    run_server(model, host, port)


@app.command(hidden=True)
def stage(name: str, arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run one stage of dvc.yaml."""
    from dermai.config import load_config

    config = load_config()
    importlib.import_module(f"dermai.stages.{name}").run(config, *arguments or [])


def main() -> None:
    try:
        app()
    except (InputError, OSError, Refusal) as error:
        typer.echo(f"{'Refused' if isinstance(error, Refusal) else 'Error'}: {error}", err=True)
        sys.exit(1 if isinstance(error, Refusal) else 2)
