"""The command line. Each command imports what it needs, so that `--help` is instant."""

import importlib
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from dermai import NOTICE
from dermai.errors import InputError, Refusal
from dermai.flags import SOURCE_FLAGS, sources_from_flags

app = typer.Typer(
    help=f"Train, compare, promote and use skin-lesion classifiers. {NOTICE}",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SOURCES = "generated, ham10000, isic2018-test, a folder or a zip."
SourcePath = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCES)]
Labels = Annotated[list[str] | None, typer.Option(metavar="FILE", help="The label table, if it is not in the source.")]
LabelColumn = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="The column of labels, or `folder` for the folders' names.")
]
ImageColumn = Annotated[list[str] | None, typer.Option(metavar="NAME", help="The column that names the images.")]
Renames = Annotated[list[str] | None, typer.Option("--map", metavar="OLD=NEW", help="Rename a label. Repeatable.")]
Filters = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Read only such rows; != leaves them out. Repeatable.")
]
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
    clinics = "clinics"


class ReadsSources(TyperCommand):
    """Keeps the options of sources in the order typed, as `context.obj`: each belongs to the --data before it."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        values, _, order = self.make_parser(context).parse_args(list(arguments))
        flags = {option.name: option.opts[0] for option in order if option.opts[0] in SOURCE_FLAGS}
        context.obj = [(flags[option.name], values[option.name].pop(0)) for option in order if option.name in flags]
        return super().parse_args(context, arguments)


@app.command(cls=ReadsSources)
def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    preset: Annotated[
        str | None, typer.Option(help="demo, quick, standard, hub, paper or best. Default: demo, or hub with --data.")
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(help="Train this one alone: an architecture's name, timm/NAME or an ONNX file.")
    ] = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help=f"{SOURCES} Repeatable; a source's options follow it.")
    ] = None,
    labels: Labels = None,
    label_column: LabelColumn = None,
    image_column: ImageColumn = None,
    renames: Renames = None,
    where: Filters = None,
    new_split: Annotated[
        bool, typer.Option("--new-split", help="Forget where images were placed, and split afresh.")
    ] = False,
) -> None:
    """Make a workspace, switch this one to another preset or data, or upgrade it."""
    import shlex

    from dermai.data.sources.preview import preview_labels
    from dermai.workspace.init import init_workspace

    shared, sources = sources_from_flags(context.obj)
    config = init_workspace(folder, preset, sources, changes=shared, backbone=backbone, new_split=new_split)
    if context.obj:
        preview_labels(config, folder)
    change = "" if folder.resolve() == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    typer.echo(f"Ready. Next: {change}dvc repro", err=True)


@app.command()
def sample(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    lesions: Annotated[int, typer.Option(min=10, max=10_000)] = 100,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other lesions.")] = 0,
    other_camera: Annotated[bool, typer.Option("--other-camera", help="Draw them bluer and softer.")] = False,
) -> None:
    """Write generated photos and their labels, to try DermAI without data."""
    from dermai.data.sample import write_sample

    count = write_sample(folder, lesions, seed, other_camera)
    typer.echo(f"Wrote {count} generated photos of {lesions} lesions to {folder}.", err=True)


def _read_as(context: typer.Context, *paths: str) -> list[Any]:
    """These sources, each with all of the command's options for sources."""
    return sources_from_flags([*context.obj, *(("--data", path) for path in paths)])[1]


@app.command(cls=ReadsSources)
def check(
    context: typer.Context,
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=SOURCES)],
    labels: Labels = None,
    label_column: LabelColumn = None,
    image_column: ImageColumn = None,
    renames: Renames = None,
    where: Filters = None,
    as_json: AsJson = False,
) -> None:
    """Read a data set as training would, and say what is in it or what is wrong."""
    from dermai.evaluation.check import check_sources, describe

    result = check_sources(_read_as(context, *sources))
    print(json.dumps(result) if as_json else describe(result))


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Open the MLflow UI on this workspace's store."""
    from dermai.tracking.ui import serve_ui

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
        bool, typer.Option("--new-data", help="Replace a champion from other data, without comparing.")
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
    masks: Annotated[Path | None, typer.Option(metavar="DIR", help="Write each lesion's mask here.")] = None,
) -> None:
    """Classify images."""
    from dermai.serving.batch import predict_files

    predict_files(paths, model, output.value, explain, masks)


@app.command(cls=ReadsSources)
def evaluate(
    context: typer.Context,
    source: SourcePath,
    model: Model = None,
    labels: Labels = None,
    label_column: LabelColumn = None,
    image_column: ImageColumn = None,
    renames: Renames = None,
    where: Filters = None,
    report: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a page and a row for each image here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a model holds on outside labelled data, leaving out what it was trained on."""
    from dermai.report.outside import describe
    from dermai.serving.outside import evaluate_outside
    from dermai.serving.references import load_predictor

    (outside,) = _read_as(context, source)
    result = evaluate_outside(load_predictor(model), outside, report)
    print(json.dumps(result) if as_json else describe(result))


@app.command(cls=ReadsSources)
def adapt(
    context: typer.Context,
    source: SourcePath,
    model: Model = None,
    name: Annotated[str | None, typer.Option(help="The new model's name. Default: adapted-SOURCE.")] = None,
    sensitivity: Annotated[
        float | None,
        typer.Option(help="Only set the operating point, so that critical classes reach this sensitivity."),
    ] = None,
    labels: Labels = None,
    label_column: LabelColumn = None,
    image_column: ImageColumn = None,
    renames: Renames = None,
    where: Filters = None,
    as_json: AsJson = False,
) -> None:
    """Make a model for one clinic, from 30 or more of its labelled images."""
    from dermai.serving.adapt import adapt_model, describe_adaptation
    from dermai.serving.references import load_predictor

    (local,) = _read_as(context, source)
    result = adapt_model(load_predictor(model), local, name, sensitivity)
    print(json.dumps(result) if as_json else describe_adaptation(result))


@app.command()
def export(target: Annotated[Path, typer.Argument(metavar="FILE.onnx | DIR")], model: Model = None) -> None:
    """Write one ONNX file that runs without DermAI, or a folder that predicts without the registry."""
    from dermai.serving.export import export_file, export_model
    from dermai.serving.references import find_model

    write = export_file if target.suffix.lower() == ".onnx" else export_model
    write(target, find_model(model))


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
