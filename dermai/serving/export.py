"""`dermai export`: a folder that predicts with no registry, workspace or network."""

import shutil
import tempfile
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from dermai import NOTICE
from dermai.catalogue import ARCHITECTURES
from dermai.console import notice
from dermai.data.diagnoses import full_name
from dermai.data.sources.download import CREDIT
from dermai.errors import InputError
from dermai.inference.answer import GENERATED
from dermai.inference.predictor import Predictor
from dermai.inference.runtime import check_against_keras
from dermai.inference.saved import MODEL_FILE, locator, write_model
from dermai.serving.references import load_predictor


def export_model(folder: Path, ref: str | None) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Name a new folder.")
    predictor = load_predictor(ref)
    model = predictor.model
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        temporary = Path(name)
        for file in {file for item in (model, *model.members) for file in item.files()}:
            shutil.copyfile(predictor.locate(file), temporary / file)
        gap = max(check_against_keras(network, locator([temporary])) for _, network in model.networks)
        (temporary / "README.md").write_text(_card(predictor, gap), encoding="utf-8")
        for path in list(temporary.iterdir()):
            path.rename(folder / path.name)
    write_model(folder / MODEL_FILE, model)  # last: without it the folder is no model
    notice(f"Exported {model.name}. Next: dermai predict IMAGE --model {folder}")


def _card(predictor: Predictor, gap: float) -> str:
    metrics = {}
    if predictor.stored.run_id:
        from dermai.tracking.store import open_store

        metrics = open_store().get_run(predictor.stored.run_id).data.metrics
    environment = Environment(loader=PackageLoader("dermai.serving"), undefined=StrictUndefined, autoescape=True)
    return environment.get_template("card.md").render(
        model=predictor.model,
        version=predictor.version,
        networks=predictor.model.networks,
        metrics=metrics,
        gap=gap,
        architectures=ARCHITECTURES,
        full_name=full_name,
        notice=NOTICE,
        generated=GENERATED,
        credit=CREDIT,
    )
