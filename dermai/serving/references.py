"""From what a user calls a model to its predictor."""

import json
from pathlib import Path
from typing import Any

from dermai.errors import InputError
from dermai.files import read_json
from dermai.inference.predictor import Predictor, StoredModel
from dermai.inference.saved import MODEL_FILE, read_model
from dermai.tracking.memo import recall, remember, store_stamp

EVALUATIONS_FILE = "evaluations.json"


def is_folder(ref: str | None) -> bool:
    return ref is not None and not ref.startswith("models:/") and (Path(ref, MODEL_FILE).exists() or "/" in ref)


def find_model(ref: str | None) -> StoredModel:
    if ref and is_folder(ref):
        if not Path(ref, MODEL_FILE).is_file():
            raise InputError(f"{ref} is not a folder from `dermai export`: it has no {MODEL_FILE}.")
        model = read_model(Path(ref, MODEL_FILE))
        evaluations = read_json(path) if (path := Path(ref, EVALUATIONS_FILE)).exists() else []
        return StoredModel(model, [Path(ref).resolve()], f"export {model.digest[:8]}", evaluations=evaluations)
    found = look_up(ref)
    folders = [Path(folder) for folder in found["folders"]]
    return StoredModel(
        read_model(folders[0] / MODEL_FILE), folders, found["uri"], found["run_id"], found["evaluations"]
    )


def load_predictor(ref: str | None) -> Predictor:
    return Predictor(find_model(ref))


def look_up(ref: str | None) -> Any:
    """A registered model's version, its run, its outside results, and the folders of all its files."""
    question = ["version", ref]
    stamp = store_stamp()
    if (answer := recall(question, stamp)) is None:
        from dermai.tracking.evaluations import evaluation_tags
        from dermai.tracking.registry import find, with_members
        from dermai.tracking.store import reading

        with reading() as client:
            found = find(client, ref)
            folders = list(map(str, with_members(found.folder, client)))
            evaluations = [json.loads(text) for text in evaluation_tags(client, found.version.run_id).values()]
        answer = {"uri": found.uri, "run_id": found.version.run_id, "folders": folders, "evaluations": evaluations}
        remember(question, stamp, answer)
    return answer
