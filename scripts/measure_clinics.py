"""Scores models at three other clinics, and measures what adapting gains there.

    python scripts/measure_clinics.py ISIC_2017_FOLDER ACRAL_FOLDER MODEL...

Run it in a finished workspace. Of each clinic it draws up to 200 melanomas and 200 other dermoscopic images. It writes
measured/CLINIC/MODEL/, as `dermai evaluate --report` does, and for the last model measured/adapting.csv.
"""

import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score

import dermai
from dermai.config import typed_source
from dermai.data.inputs import file_photo
from dermai.data.sources.dataset import Dataset, check_images
from dermai.data.sources.reading import read_labels
from dermai.data.split import find_groups
from dermai.data.tables import write_table
from dermai.evaluation.adapting import LocalImages, refit
from dermai.evaluation.outside_labels import model_class
from dermai.inference.combining import combine, read_local_heads
from dermai.inference.decision import decide
from dermai.inference.saved import locator
from dermai.serving.adapt import FEWEST_LESIONS

MEASURED = Path("measured")
PER_SIDE = 200
LOCAL_LABELS = (30, 100)
DRAWS = 10


def draw(dataset: Dataset, rows: pd.DataFrame, folder: Path) -> Path:
    """A source with the drawn images."""
    drawn = rows.sample(frac=1, random_state=0)
    drawn = drawn.groupby(drawn["truth"] == "mel").head(PER_SIDE)
    folder.mkdir(parents=True)
    for name in drawn["image_id"]:
        (folder / f"{name}.jpg").write_bytes(dataset.files[name].read())
    ids = drawn.columns.intersection(["image_id", "lesion_id", "patient_id"])
    write_table(folder / "labels.csv", drawn[ids].assign(label=drawn["truth"]))
    return folder


def local_draws(rows: pd.DataFrame) -> Iterator[np.ndarray]:
    """Masks of the labelled rows, drawn patient by patient. A draw that `dermai adapt` would refuse is passed over."""
    for labels in LOCAL_LABELS:
        accepted = 0
        for seed in itertools.count():
            order = np.random.default_rng(seed).permutation(rows["group"].unique())
            by_patient = rows.iloc[np.argsort(pd.Index(order).get_indexer(rows["group"]), kind="stable")]
            chosen = by_patient.groupby("truth").head(labels // 2)
            if chosen.groupby("truth")["group"].nunique().min() >= FEWEST_LESIONS:
                accepted += 1
                yield rows.index.isin(chosen.index)
            if accepted == DRAWS:
                break


def adapting(model: dermai.Model, dataset: Dataset, rows: pd.DataFrame) -> Iterator[dict[str, float]]:
    """Balanced accuracy between melanoma and nevus, on the patients that a draw of local labels leaves."""
    rows = rows[rows["truth"].isin(["mel", "nv"])].sample(frac=1, random_state=0).groupby("truth").head(2 * PER_SIDE)
    photos = [file_photo(name, dataset.files[name].read) for name in rows["image_id"]]
    extracted = list(model.map_photos(list, photos))
    members = model.member_probabilities(extracted)
    probabilities = model.combine(members, extracted)
    embeddings = model.embeddings(extracted)
    groups = find_groups(rows)

    def score(predicted: np.ndarray, scored: np.ndarray) -> float:
        return recall_score(rows["truth"][scored], predicted[scored], labels=["mel", "nv"], average="macro")

    for is_local in local_draws(rows.assign(group=groups)):
        local = LocalImages(
            table=rows[is_local].reset_index(drop=True),
            thumbnails=dataset.thumbnails[rows.index[is_local]],
            probabilities=probabilities[is_local],
            embeddings=embeddings[is_local],
            novelty=np.array([item.novelty for item in extracted])[is_local],
        )
        with tempfile.TemporaryDirectory() as folder:
            adapted = refit(model.model, local, "adapted", Path(folder), floor=0.6).model
            heads = read_local_heads(adapted, locator([Path(folder)]))
        after = decide(adapted.decision_weights, combine(adapted, members, lambda: embeddings, heads))
        before = decide(model.model.decision_weights, probabilities)
        is_scored = ~np.isin(groups, groups[is_local])
        yield {
            "labels": int(is_local.sum()),
            "before": score(np.array(model.classes)[before], is_scored),
            "after": score(np.array(adapted.classes)[after], is_scored),
        }


isic_folder, acral_folder, *names = sys.argv[1:]
models = [dermai.load(name) for name in names]
clinics = {
    "ISIC 2017": typed_source(isic_folder),
    "Barcelona": typed_source(acral_folder, where={"image_type": "dermoscopic"}),
    "London": typed_source(acral_folder, where={"image_type": "dermoscopic"}),
}
gains = []
for clinic, source in clinics.items():
    with ExitStack() as stack, tempfile.TemporaryDirectory() as temporary:
        dataset = check_images(read_labels([source], stack, specific=True))
        table = dataset.table.assign(truth=[model_class(label, models[0].classes) for label in dataset.table["label"]])
        table = table.dropna(subset="truth")
        if clinic != "ISIC 2017":
            table = table[table["clinic"].str.contains(clinic)]
            gains += [{"clinic": clinic} | row for row in adapting(models[-1], dataset, table)]
        drawn_source = draw(dataset, table, Path(temporary, clinic))
        for name, model in zip(names, models, strict=True):
            shutil.rmtree(MEASURED / clinic / name, ignore_errors=True)
            model.evaluate(drawn_source, report=MEASURED / clinic / name)
write_table(MEASURED / "adapting.csv", pd.DataFrame(gains))
