"""`dermai evaluate`: scores a model on labelled images from elsewhere, and gives a verdict."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dermai import NOTICE
from dermai.config import PARAMS, Source, load_config
from dermai.console import notice, progress
from dermai.data.diagnoses import match_classes
from dermai.data.inputs import file_photo
from dermai.data.seen import Recognised, recognise
from dermai.data.sources.dataset import Dataset, check_images
from dermai.data.sources.reading import read_labels
from dermai.errors import InputError, some_of
from dermai.evaluation.outside import scorings, subgroups, summarise, verdict_on
from dermai.evaluation.outside_labels import match_labels
from dermai.files import value_digest
from dermai.inference.answer import GENERATED
from dermai.inference.novelty import FALSE_ALARMS
from dermai.inference.predictor import Predictor, all_readable
from dermai.report.outside import check_report_folder, write_outside_report
from dermai.workspace.paths import find_root, has_store

USUAL_FLOOR = 0.6
NAMED_IMAGES = 20


def evaluate_outside(predictor: Predictor, source: Source, report: Path | None = None) -> dict[str, Any]:
    model = predictor.model
    notice(f"{NOTICE} {GENERATED}" if model.generated else NOTICE)
    floor = sensitivity_floor()
    if report:
        check_report_folder(report)
    with ExitStack() as stack:
        labelled = read_labels([source], stack, specific=True)
        match = match_labels(labelled.rows, model.classes)
        dataset = check_images(labelled)
        seen = find_seen(predictor, dataset)
        table = dataset.table[~seen.training].reset_index(drop=True)
        if table.empty:
            raise InputError("The model was trained on every one of these lesions, so nothing is left to score.")
        photos = [file_photo(name, dataset.files[name].read) for name in table["image_id"]]
        answering = all_readable(photos, predictor.answer_each(photos))
        answers = list(progress("Predicting", answering, total=len(photos), unit="image"))

    table["truth"] = [match.classes.get(label, "") for label in table["label"]]
    by_class, coarse = scorings(model, table, answers)
    verdict = verdict_on(model, by_class, coarse, floor)
    headline = by_class or coarse
    assert headline
    critical = match_classes(model.settings.get("critical", []), model.classes) if by_class else [1]
    unfamiliar = sum(answer.unfamiliar for answer in answers)
    result = {
        "verdict": verdict.word,
        "reason": verdict.reason,
        "model": model.name,
        "family": model.family,
        "version": predictor.version,
        "source": table["source"].iloc[0],
        "images": len(table),
        "lesions": table["lesion_id"].nunique(),
        **summarise(headline),
        "subgroups": subgroups(headline, critical),
        "malignancy": summarise(coarse) if by_class and coarse and len(coarse.labels) else None,
        "unfamiliar": unfamiliar,
        "unfamiliar_rate": unfamiliar / len(answers),
        "expected_unfamiliar_rate": FALSE_ALARMS,
        "unusable": dict(Counter(answer.unusable for answer in answers if answer.unusable)),
        "mapped": match.mapped,
        "left_out": dataset.table["image_id"][seen.training].tolist(),
        "test_part": dataset.table["image_id"][seen.test].tolist(),
    }
    if report:
        rows = table[["image_id", "lesion_id", "label", "truth"]].rename(columns={"truth": "true class"})
        write_outside_report(
            report, result, pd.concat([rows, pd.DataFrame(answer.row() for answer in answers)], axis=1)
        )
        notice(f"Wrote {report / 'index.html'}.")
    _keep(predictor, value_digest(table[["pixel_hash", "label", "lesion_id"]].to_numpy().tolist()), result)
    return result


def sensitivity_floor() -> float:
    root = find_root()
    return load_config(root / PARAMS).promote.sensitivity_floor if root else USUAL_FLOOR


def find_seen(predictor: Predictor, dataset: Dataset) -> Recognised:
    """Which images the model, or one that it was adapted from, has met. They are named as they are found."""
    found = []
    for name in dict.fromkeys(name for model in predictor.model.lineage for name in model.data.seen_files):
        found.append(recognise(dict(np.load(predictor.locate(name))), dataset.table, dataset.thumbnails))
    training = np.any([item.training for item in found], axis=0)
    seen = Recognised(training, np.any([item.test for item in found], axis=0) & ~training)
    if len(names := dataset.table["image_id"][seen.training]):
        notice(
            f"Left out {len(names):,} images of lesions that the model was trained on: {some_of(names, NAMED_IMAGES)}"
        )
    if len(names := dataset.table["image_id"][seen.test]):
        notice(f"{len(names):,} images show lesions of the model's own test part: {some_of(names, NAMED_IMAGES)}")
    return seen


def _keep(predictor: Predictor, data_digest: str, result: dict[str, Any]) -> None:
    """A store that cannot be written must not cost the result."""
    if has_store():
        from dermai.tracking.evaluations import log_evaluation  # without a store, nobody pays for importing MLflow
        from dermai.tracking.store import writing

        try:
            with writing() as client:
                log_evaluation(client, predictor.stored, data_digest, result)
        except (InputError, OSError) as error:
            notice(f"The result is not recorded in MLflow. {error}")
