"""`dermai adapt`: makes a model for one clinic from its labelled images, without the original training data."""

import re
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from dermai import NOTICE
from dermai.config import Source
from dermai.console import notice, progress
from dermai.data.inputs import file_photo
from dermai.data.sources.dataset import check_images
from dermai.data.sources.reading import read_labels
from dermai.data.split import find_groups
from dermai.errors import InputError
from dermai.evaluation.adapting import LocalImages, before_and_after, refit, reset_operating_point
from dermai.evaluation.outside_labels import model_class
from dermai.inference.extraction import Extracted
from dermai.inference.predictor import Predictor, StoredModel, all_readable
from dermai.inference.saved import locator
from dermai.report.display import TITLES, Table, number
from dermai.serving.export import check_is_empty, export_model
from dermai.serving.outside import find_seen, sensitivity_floor
from dermai.workspace.paths import has_store

FEWEST_IMAGES = 30
MOST_IMAGES = 5000
FEWEST_LESIONS = 3
"""Of a class, to adapt to it."""


def adapt_model(parent: Predictor, source: Source, name: str | None, sensitivity: float | None) -> dict[str, Any]:
    """Registers the new model, or, with no workspace or server, writes it as a folder of that name."""
    name = name or re.sub(r"[^a-z0-9]+", "-", f"adapted-{Path(source.source).stem.lower()}").strip("-")[:60]
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name):
        raise InputError(f"--name {name!r} must be at most 60 small letters, digits, hyphens and underscores.")
    if sensitivity is not None and not 0 < sensitivity <= 1:
        raise InputError("--sensitivity must be above 0 and at most 1, as in 0.9.")
    if has_store():
        from dermai.tracking.adapted import check_name_is_free, register_adapted
        from dermai.tracking.store import writing

        with writing() as client:
            check_name_is_free(client, name)
    else:
        check_is_empty(Path(name))
    notice(NOTICE)
    images = _local_images(parent, source, keeps_classes=sensitivity is not None)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if sensitivity is None:
            adapted = refit(parent.model, images, name, folder, sensitivity_floor())
        else:
            adapted = reset_operating_point(parent.model, images, name, folder, sensitivity)
        folders = [folder, *parent.stored.folders]
        if has_store():
            with writing() as client:
                version = register_adapted(client, adapted.model, parent.stored, locator(folders), adapted.held_out)
        else:
            export_model(Path(name), StoredModel(adapted.model, folders, f"adapted from {parent.version}"))
            version = str(Path(name).resolve())
    return {
        "model": name,
        "version": version,
        "parent": parent.version,
        "method": adapted.model.settings["method"],
        "images": len(images.table),
        "classes": adapted.model.classes,
        "unchecked": [own for own in adapted.model.classes if own not in adapted.model.data.images],
        "scores": before_and_after(adapted),
    }


def _local_images(parent: Predictor, source: Source, keeps_classes: bool) -> LocalImages:
    classes = parent.classes
    with ExitStack() as stack:
        labelled = read_labels([source], stack, specific=keeps_classes)
        if len(labelled.rows) > MOST_IMAGES:
            raise InputError(f"adapt takes up to {MOST_IMAGES:,} images. With more, train a model.")
        dataset = check_images(labelled)
        table = dataset.table.assign(truth=[model_class(label, classes) or label for label in dataset.table["label"]])
        is_new = ~find_seen(parent, dataset).training
        lesions = table.assign(group=find_groups(table))[is_new].groupby("truth")["group"].nunique()
        fitting = lesions.index.intersection(classes) if keeps_classes else lesions.index[lesions >= FEWEST_LESIONS]
        if left_out := sorted(set(lesions.index) - set(fitting)):
            reason = "the model lacks them" if keeps_classes else f"each has fewer than {FEWEST_LESIONS} lesions"
            notice(f"Left out these classes, since {reason}: {', '.join(left_out)}.")
        used = is_new & table["truth"].isin(fitting).to_numpy()
        table = table[used].reset_index(drop=True)
        if table.empty or (not keeps_classes and (len(table) < FEWEST_IMAGES or len(fitting) < 2)):
            raise InputError(
                f"adapt needs {FEWEST_IMAGES} or more labelled images that the model did not train on, in two or more "
                f"classes. There are {len(table)}, in {len(fitting)}."
            )
        photos = [file_photo(name, dataset.files[name].read) for name in table["image_id"]]

        def measure(batch: list[Extracted]) -> list[tuple[np.ndarray, np.ndarray, float]]:
            probabilities = parent.combine(parent.member_probabilities(batch), batch)
            return list(zip(probabilities, parent.embeddings(batch), (item.novelty for item in batch), strict=True))

        results = progress(
            "Features", all_readable(photos, parent.map_photos(measure, photos)), total=len(photos), unit="image"
        )
        probabilities, embeddings, novelty = map(np.array, zip(*results, strict=True))
    thumbnails = dataset.thumbnails[used]
    return LocalImages(
        table=table, thumbnails=thumbnails, probabilities=probabilities, embeddings=embeddings, novelty=novelty
    )


def describe_adaptation(result: dict[str, Any]) -> str:
    records = [
        {
            "Score": TITLES.get(name) or name.replace("sensitivity_", "Sensitivity, ", 1),
            "Before": number(**score["before"]),
            "After": number(**score["after"]),
            "Gain": number(**score["gain"], form="+.3f"),
        }
        for name, score in result["scores"].items()
    ]
    caption = f"On {result['images']:,} images, each held out from the model that answered it (95% intervals):"
    lines = ["Adapted {parent} by the method: {method}.".format(**result), Table.of(caption, records).text()]
    if result["unchecked"]:
        lines.append(f"Kept, but not checked, since these images lack them: {', '.join(result['unchecked'])}.")
    return "\n".join([*lines, "{model} is {version}. Next: dermai predict IMAGE --model {model}".format(**result)])
