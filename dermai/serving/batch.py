"""`dermai predict`: streams answers to stdout in one of four formats."""

import csv
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from dermai import NOTICE
from dermai.console import notice, progress
from dermai.data.diagnoses import ISIC_TEST_IDS, ISIC_TEST_IMAGES, NO_LESION, full_name, isic_number
from dermai.data.inputs import as_photos
from dermai.data.sources.archives import printable
from dermai.data.tables import escape
from dermai.errors import InputError
from dermai.inference.answer import GENERATED, Answer, Pictures
from dermai.inference.predictor import Predictor
from dermai.serving.references import load_predictor

MANY_UNFAMILIAR = 5
UNFAMILIAR_SHARE = 0.05  # ten times what is expected
ISIC_2018 = ("mel", "nv", "bcc", "akiec", "bkl", "df", "vasc")

Answers = Iterable[tuple[Path, Answer]]


def predict_files(
    paths: Sequence[Path], ref: str | None, output: str, explain: Path | None, masks: Path | None
) -> None:
    """`explain` and `masks` are folders for pictures."""
    photos = as_photos(paths)
    predictor = load_predictor(ref)
    notice(f"{predictor.model.name} ({predictor.version}). {NOTICE}")
    if predictor.model.generated:
        notice(GENERATED)
    if output == "isic":
        _check_isic(predictor, [Path(photo.name) for photo in photos])
    for folder in filter(None, (explain, masks)):
        folder.mkdir(parents=True, exist_ok=True)
    counts: Counter[str] = Counter()
    stems: Counter[str] = Counter()

    def save_pictures(path: Path, answer: Answer) -> None:
        stem = printable(path.stem)[:60]
        stems[stem.casefold()] += 1
        number = "" if stems[stem.casefold()] == 1 else f"-{stems[stem.casefold()]}"
        for folder, kind, content in ((explain, "heatmap", answer.heat), (masks, "mask", answer.mask)):
            if folder and content:
                (folder / f"{stem}.{kind}{number}.png").write_bytes(content)

    def answers() -> Iterator[tuple[Path, Answer]]:
        results = zip(
            photos, predictor.answer_each(photos, Pictures(heat=bool(explain), mask=bool(masks))), strict=True
        )
        for photo, result in progress(
            "Predicting", results, total=len(photos), unit="image", disable=sys.stdout.isatty()
        ):
            path = Path(photo.name)
            if isinstance(result, InputError):
                counts["failed"] += 1
                notice(f"{printable(path)}: {result}")
            else:
                counts["unfamiliar"] += result.unfamiliar
                save_pictures(path, result)
                yield path, result

    writers = {"table": _table, "csv": _csv, "json": _json, "isic": _isic}
    writers[output](predictor, answers())
    warn_of_another_clinic(counts["unfamiliar"], len(photos))
    if counts["failed"]:
        raise InputError(f"{counts['failed']} of {len(photos)} files could not be read, and have no prediction.")


def warn_of_another_clinic(unfamiliar: int, images: int) -> None:
    if unfamiliar >= max(MANY_UNFAMILIAR, UNFAMILIAR_SHARE * images):
        notice(
            f"{unfamiliar:,} of {images:,} pictures are unlike the training images, so the scores may not hold "
            "here. Check it on this clinic's labelled images with `dermai evaluate`, and fit it with `dermai adapt`."
        )


def _table(predictor: Predictor, answers: Answers) -> None:
    width = max(len(full_name(name)) for name in predictor.classes)
    for path, answer in answers:
        print(printable(path))
        if answer.warning:
            print(f"  WARNING: {answer.warning}")
        for name, probability in sorted(answer.probabilities.items(), key=lambda item: -item[1]):
            remark = (
                "predicted" if name == answer.predicted else "not ruled out" if name in answer.not_ruled_out else ""
            )
            print(f"  {full_name(name):<{width}}  {probability:6.1%}  {remark}".rstrip())


def _csv(predictor: Predictor, answers: Answers) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(escape, predictor.columns))
    for path, answer in answers:
        cells = [printable(path), *answer.row().values()]
        writer.writerow(round(cell, 6) if isinstance(cell, float) else escape(cell) for cell in cells)


def _json(predictor: Predictor, answers: Answers) -> None:
    model = {"model": predictor.model.name, "version": predictor.version}
    print("[", end="")
    for number, (path, answer) in enumerate(answers):
        separator = ",\n" if number else "\n"
        print(separator + json.dumps({"image": printable(path)} | answer.record() | model), end="")
    print("\n]")


def _check_isic(predictor: Predictor, files: Sequence[Path]) -> None:
    if set(predictor.classes) != set(ISIC_2018):
        raise InputError(f"The ISIC format is for the classes {', '.join(ISIC_2018)}. Use --format csv.")
    name, count = Counter(path.stem for path in files).most_common(1)[0]
    if count > 1:
        raise InputError(f"The ISIC format has a row for each name, and {count} files are named {name}.")


def _isic(predictor: Predictor, answers: Answers) -> None:
    """The scorer takes the largest score as the label, so the scores carry the decision weights."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    official = set()
    writer.writerow(["image", *map(str.upper, ISIC_2018)])
    weights = dict(zip(predictor.classes, predictor.model.decision_weights, strict=True))
    for path, answer in answers:
        if answer.unfamiliar or answer.unusable:
            notice(f"{printable(path)}: {answer.warning}")
        scores = np.array([answer.probabilities[name] * weights[name] for name in ISIC_2018])
        writer.writerow([escape(printable(path.stem)), *(f"{score:.8f}" for score in scores / scores.sum())])
        if isic_number(path.stem) in ISIC_TEST_IDS:
            official.add(path.stem)
    if len(official) == ISIC_TEST_IMAGES and NO_LESION not in official:  # the scorer wants its row, then ignores it
        writer.writerow([NO_LESION, *["0.0"] * len(ISIC_2018)])
