"""From what a user calls a model to its predictor."""

from pathlib import Path

from dermai.errors import InputError
from dermai.models.saved import MODEL_FILE, read_model
from dermai.serving.predictor import Predictor


def is_folder(ref: str | None) -> bool:
    return ref is not None and not ref.startswith("models:/") and (Path(ref, MODEL_FILE).exists() or "/" in ref)


def load_predictor(ref: str | None) -> Predictor:
    if ref and is_folder(ref):
        if not Path(ref, MODEL_FILE).is_file():
            raise InputError(f"{ref} is not a folder from `dermai export`: it has no {MODEL_FILE}.")
        model = read_model(Path(ref, MODEL_FILE))
        return Predictor(model, [Path(ref)], f"export {model.digest[:8]}")

    from dermai.tracking.registry import find, with_members  # an exported folder needs no MLflow
    from dermai.tracking.store import reading

    with reading() as client:
        found = find(client, ref)
        return Predictor(found.model(), with_members(found.folder(), client), found.uri, found.version.run_id)
