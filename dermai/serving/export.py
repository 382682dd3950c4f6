"""`dermai export`: a folder that predicts with no registry, workspace or network, or one file that needs no DermAI."""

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
from dermai.files import replacing, write_json, write_text
from dermai.inference.answer import GENERATED
from dermai.inference.predictor import StoredModel
from dermai.inference.runtime import check_against_keras
from dermai.inference.saved import MODEL_FILE, locator, write_model
from dermai.serving.references import EVALUATIONS_FILE


def check_is_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Name a new folder.")


def export_model(folder: Path, stored: StoredModel) -> None:
    check_is_empty(folder)
    model = stored.model
    locate = locator(stored.folders)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        temporary = Path(name)
        for file in model.all_files():
            shutil.copyfile(locate(file), temporary / file)
        gap = max(check_against_keras(network, locator([temporary])) for _, network in model.networks)
        write_text(temporary / "README.md", _card(stored, gap))
        write_json(temporary / EVALUATIONS_FILE, list(stored.evaluations))
        for path in list(temporary.iterdir()):
            path.rename(folder / path.name)
    write_model(folder / MODEL_FILE, model)  # last: without it the folder is no model
    notice(f"Exported {model.name}. Next: dermai predict IMAGE --model {folder}")


def export_file(path: Path, stored: StoredModel) -> None:
    from dermai.serving.single_file.assembly import assemble  # only this command pays for importing ONNX

    if path.exists():
        raise InputError(f"{path} already exists. Name a new file.")
    content = assemble(stored.model, locator(stored.folders), _card(stored, gap=None)).SerializeToString()
    with replacing(path) as temporary:
        temporary.write_bytes(content)
    notice(f"Exported {stored.model.name} as {path}, {len(content) / 1e6:,.1f} MB. Its card is in the file's metadata.")


def _card(stored: StoredModel, gap: float | None) -> str:
    """`gap` is what the check of a folder's files found, and None for a single file."""
    metrics = {}
    if stored.run_id:
        from dermai.tracking.store import reading

        with reading() as client:
            metrics = client.get_run(stored.run_id).data.metrics
    environment = Environment(loader=PackageLoader("dermai.serving"), undefined=StrictUndefined, autoescape=True)
    return environment.get_template("card.md").render(
        model=stored.model,
        version=stored.version,
        evaluations=stored.evaluations,
        metrics=metrics,
        gap=gap,
        architectures=ARCHITECTURES,
        full_name=full_name,
        notice=NOTICE,
        generated=GENERATED,
        credit=CREDIT,
    )
