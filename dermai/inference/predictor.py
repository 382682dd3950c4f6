"""The one predictor behind the command line, the Python API, the MLflow model and the server."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dermai.data.inputs import Photo
from dermai.data.tables import ANSWER_COLUMNS
from dermai.errors import InputError
from dermai.inference.answer import GENERATED, NO_PICTURES, UNFAMILIAR, Answer, Pictures
from dermai.inference.combining import combine, is_unfamiliar, label_and_set, member_probabilities, read_local_heads
from dermai.inference.extraction import Extracted, Extractor
from dermai.inference.heatmaps import heat_map, overlay, place_on_photo
from dermai.inference.quality import screen, unusable_warning
from dermai.inference.rules import find_rule
from dermai.inference.runtime import Session
from dermai.inference.saved import Part, SavedModel, locator
from dermai.parallel import WORKERS, map_images, single_threaded_libraries

HEAD_BATCH = 32  # for a lone picture, a head spends its time on reading its weights

Result = TypeVar("Result")


@dataclass(frozen=True)
class StoredModel:
    """A model's record, and where it came from."""

    model: SavedModel
    folders: Sequence[Path]
    """Those that hold its own files, its members' and its parent's."""
    version: str
    run_id: str | None = None
    evaluations: Sequence[dict[str, Any]] = ()
    """What `dermai evaluate` found on outside data."""


class Predictor:
    """Safe to share between threads. It holds all that it needs in memory."""

    def __init__(self, stored: StoredModel, exact: bool = False) -> None:
        """`exact` keeps to float32 where bfloat16 or int8 could be used."""
        self.stored = stored
        self.model = stored.model
        self.version = stored.version
        self.classes = stored.model.classes
        self.columns = ["image", "predicted", *self.classes, *ANSWER_COLUMNS]
        self.locate = locator(stored.folders)
        self.extractor = Extractor(self.model, self.locate, exact)
        self._trained = self.model.lineage[-1]
        self._rule = find_rule(self._trained.rule or "voting")
        heads = sorted({part.head for _, network in self.model.networks for part in network.parts})
        self._heads = dict(zip(heads, map_images(self._open_head, heads), strict=True))
        self._local_heads = read_local_heads(self.model, self.locate)

    def _open_head(self, name: str) -> Session:
        session = Session(self.locate(name))
        session.compile(["logits"])
        return session

    def answer(self, pixels: np.ndarray, pictures: Pictures = NO_PICTURES) -> Answer:
        """`pixels` is height x width x 3, 8-bit RGB."""
        return self.answers([self.extractor.extract(pixels, pictures)])[0]

    def answer_each(self, photos: Sequence[Photo], pictures: Pictures = NO_PICTURES) -> Iterator[Answer | InputError]:
        return self.map_photos(self.answers, photos, pictures)

    def map_photos(
        self,
        work: Callable[[list[Extracted]], Sequence[Result]],
        photos: Sequence[Photo],
        pictures: Pictures = NO_PICTURES,
    ) -> Iterator[Result | InputError]:
        """Apply `work` to batches of the photos' features: in order, on every core, and with few images in memory."""

        def read(photo: Photo) -> Extracted | InputError:
            try:
                return self.extractor.extract(photo.pixels(), pictures, alone=len(photos) == 1)
            except InputError as error:
                return error

        def run_batch(batch: Sequence[Photo]) -> list[Result | InputError]:
            items = [read(photo) for photo in batch]
            readable = [item for item in items if isinstance(item, Extracted)]
            results = iter(work(readable) if readable else [])
            return [next(results) if isinstance(item, Extracted) else item for item in items]

        size = 1 if pictures.heat else min(HEAD_BATCH, len(photos) // (4 * WORKERS) + 1)
        batches = (photos[start : start + size] for start in range(0, len(photos), size))
        with single_threaded_libraries():
            for results in map_images(run_batch, batches):
                yield from results

    def embeddings(self, batch: Sequence[Extracted]) -> np.ndarray:
        """Images x features."""
        return np.array([self.extractor.embedding(item) for item in batch])

    def member_probabilities(self, batch: Sequence[Extracted], folds: slice = slice(None)) -> np.ndarray:
        """Images x networks x classes, each the mean of these fold models."""

        def logits(part: Part) -> np.ndarray:
            head = self._heads[part.head]
            features = {key: np.concatenate([item.features[part.trunk][key] for item in batch]) for key in head.inputs}
            return head.run(["logits"], **features)["logits"]

        return member_probabilities(self.model, logits, folds)

    def combine(self, members: np.ndarray, batch: Sequence[Extracted]) -> np.ndarray:
        """From `member_probabilities` to the model's own, images x classes."""
        return combine(self.model, members, lambda: self.embeddings(batch), self._local_heads)

    def answers(self, batch: Sequence[Extracted]) -> list[Answer]:
        members = self.member_probabilities(batch)
        answers = []
        for item, probabilities, own_members in zip(batch, self.combine(members, batch), members, strict=True):
            answer = self._conclude(probabilities, *self._flags(item))
            heat = None if item.pixels is None else overlay(item.pixels, self.heat(item, own_members))
            answers.append(replace(answer, heat=heat, mask=item.mask, previews=item.previews))
        return answers

    def join(self, answers: Sequence[Answer]) -> Answer:
        """One answer for the photos of one lesion: from the mean probabilities of the usable ones, if any are."""
        used = [answer for answer in answers if not answer.unusable] or answers
        probabilities = np.mean([list(answer.probabilities.values()) for answer in used], axis=0)
        return self._conclude(probabilities, any(answer.unfamiliar for answer in used), used[0].unusable)

    def _flags(self, item: Extracted) -> tuple[bool, str]:
        """Whether the picture is unfamiliar, and why it is unusable."""
        novelty = np.asarray(item.novelty)
        is_blank = np.asarray(item.is_blank)
        unfamiliar = bool(is_unfamiliar(self.model, novelty, is_blank))
        if not (item.quality and self.model.screening):
            return unfamiliar, ""
        checks = screen(item.quality, novelty, is_blank, self.model.screening)
        return unfamiliar, next((reason for reason, applies in checks if applies), "")

    def _conclude(self, probabilities: np.ndarray, unfamiliar: bool, unusable: str) -> Answer:
        predicted, kept = label_and_set(self.model, probabilities, np.asarray(unfamiliar or bool(unusable)))
        warnings = []
        if unusable:
            warnings.append(unusable_warning(unusable))
        if unfamiliar:
            warnings.append(UNFAMILIAR)
        if self.model.generated:
            warnings.append(GENERATED)
        return Answer(
            predicted=self.classes[predicted],
            probabilities=dict(zip(self.classes, probabilities.tolist(), strict=True)),
            not_ruled_out=[self.classes[index] for index in np.argsort(-probabilities) if kept[index]],
            unfamiliar=unfamiliar,
            unusable=unusable,
            warning=" ".join(warnings),
        )

    def heat(self, item: Extracted, members: np.ndarray) -> np.ndarray:
        """The networks' heat maps on the photo, mixed by their say in the answer. `members` is networks x classes."""
        assert item.pixels is not None
        maps = []
        for _, network in self.model.networks:
            of_parts = [heat_map(self._heads[part.head], item.features[part.trunk]) for part in network.parts]
            maps.append(place_on_photo(np.mean(of_parts, axis=0), item.frames[network.parts[0].trunk], item.pixels))
        shares = self._rule.shares(self._trained.rule_parameters, members[None])[0]
        return np.ma.average(np.ma.stack(maps), axis=0, weights=shares)


def all_readable(photos: Sequence[Photo], results: Iterator[Result | InputError]) -> Iterator[Result]:
    """The results of `map_photos`, where an unreadable photo stops the work."""
    for photo, result in zip(photos, results, strict=True):
        if isinstance(result, InputError):
            raise InputError(f"Image {photo.name}: {result}") from result
        yield result
