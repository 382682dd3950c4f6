"""`dermai evaluate`: scores a model on labelled images from elsewhere."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowClient

from dermai import NOTICE
from dermai.console import notice, progress
from dermai.data.diagnoses import code
from dermai.data.inputs import file_photo
from dermai.data.seen import was_seen
from dermai.data.sources.dataset import open_dataset
from dermai.data.split import find_groups
from dermai.errors import InputError, raise_all
from dermai.evaluation.bootstrap import estimate, lesion_weights
from dermai.evaluation.metrics import measure, overall
from dermai.files import value_digest
from dermai.inference.answer import GENERATED
from dermai.inference.predictor import Predictor, all_readable
from dermai.tracking.runs import Experiment, log
from dermai.tracking.store import has_store, writing

RESAMPLES = 1000


def evaluate_outside(predictor: Predictor, source: str | Path, labels: Path | None) -> dict[str, Any]:
    model = predictor.model
    notice(f"{NOTICE} {GENERATED}" if model.generated else NOTICE)
    with open_dataset(source, labels) as dataset:
        table = dataset.table.assign(truth=_class_numbers(dataset.table["label"], model.classes))
        with np.load(predictor.locate(model.data.seen)) as fingerprints:
            seen = was_seen(fingerprints, table, dataset.thumbnails)
        left_out, table = table["image_id"][seen].tolist(), table[~seen].reset_index(drop=True)
        if left_out:
            notice(f"Left out {len(left_out):,} images of lesions that the model was trained on: {', '.join(left_out)}")
        if table.empty:
            raise InputError("The model was trained on every one of these lesions, so nothing is left to score.")
        photos = [file_photo(name, dataset.files[name].read) for name in table["image_id"]]
        answering = all_readable(photos, predictor.answer_each(photos))
        answers = list(progress("Predicting", answering, total=len(table), unit="image"))

    probabilities = np.array([list(answer.probabilities.values()) for answer in answers])
    predicted = pd.Index(model.classes).get_indexer([answer.predicted for answer in answers])
    values = measure(table["truth"].to_numpy(), probabilities, predicted, lesion_weights(find_groups(table), RESAMPLES))
    series = {name: values[name] for name in overall(values)}
    series |= {f"sensitivity_{name}": values["class_sensitivity"][:, index] for index, name in enumerate(model.classes)}
    scores = {name: estimate(drawn) for name, drawn in series.items()}
    defined = {name: score for name, score in scores.items() if np.isfinite(list(score.values())).all()}
    result = {
        "model": model.name,
        "family": model.family,
        "version": predictor.version,
        "images": len(table),
        "lesions": table["lesion_id"].nunique(),
        **{name: defined[name]["value"] if name in defined else None for name in scores},
        "intervals": {name: [score["low"], score["high"]] for name, score in defined.items()},
        "unfamiliar": sum(answer.unfamiliar for answer in answers),
        "left_out": left_out,
    }
    if has_store():
        digest = value_digest(table[["pixel_hash", "label", "lesion_id"]].to_numpy().tolist())
        with writing() as client:
            _log(client, predictor, str(source), digest, result)
    return result


def describe(result: dict[str, Any]) -> str:
    title = "{model} ({version}) on {images:,} images of {lesions:,} lesions; {unfamiliar} unlike its training images"
    width = max(map(len, result["intervals"]))
    rows = [
        f"{name:<{width}}  {result[name]:.3f}  ({low:.3f} to {high:.3f})"
        for name, (low, high) in result["intervals"].items()
    ]
    return "\n".join([title.format(**result), *rows, "Intervals: 95%, by bootstrap over lesions."])


def _class_numbers(labels: pd.Series, classes: list[str]) -> pd.Series:
    numbers = {code(name): index for index, name in enumerate(classes)}
    unknown = [
        f"{name!r} ({count} images)" for name, count in labels.value_counts().items() if code(name) not in numbers
    ]
    raise_all(f"The model knows only {', '.join(classes)}. Rename or remove these classes:", unknown)
    return labels.map(lambda name: numbers[code(name)])


def _log(client: MlflowClient, predictor: Predictor, source: str, data_digest: str, result: dict[str, Any]) -> None:
    experiment, key = Experiment(client, "dermai-evaluations"), value_digest(predictor.model.digest, data_digest)
    if key not in experiment.runs:
        with experiment.new_run(
            key, f"{predictor.model.name} on {Path(source).name}", {"data": predictor.model.data.source}
        ) as run_id:
            params = {name: result[name] for name in ("model", "version", "images", "lesions")} | {"source": source}
            log(client, run_id, {f"outside_{name}": result[name] for name in result["intervals"]}, params)
            client.log_dict(run_id, result, "result.json")
