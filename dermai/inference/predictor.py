"""The one predictor behind the command line, the Python API, the MLflow model and the server."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from dermai.data.images import model_input
from dermai.data.inputs import Photo
from dermai.data.tables import ANSWER_COLUMNS
from dermai.errors import InputError
from dermai.inference.answer import GENERATED, UNFAMILIAR, Answer
from dermai.inference.decision import calibrate, decide, not_ruled_out
from dermai.inference.heatmaps import heat_map, overlay
from dermai.inference.novelty import novelty
from dermai.inference.rules import find_rule
from dermai.inference.runtime import Session
from dermai.inference.saved import OUTPUTS, Part, SavedModel, locator
from dermai.parallel import WORKERS, map_images, single_threaded_libraries

BLANK_DEVIATION = 1.0
HEAD_BATCH = 32  # for a lone picture, a head spends its time on reading its weights

Result = TypeVar("Result")


@dataclass(frozen=True)
class StoredModel:
    """A model's record, and where it came from."""

    model: SavedModel
    folders: Sequence[Path]
    """Those that hold its own and its members' files."""
    version: str
    run_id: str | None = None


@dataclass(frozen=True)
class Extracted:
    """What the trunks make of one picture."""

    features: dict[str, dict[str, np.ndarray]]
    """By the trunk's file, then by its output. Each is a batch of one."""
    unfamiliar: bool
    pixels: np.ndarray | None
    """Kept only for a heat map."""


class Predictor:
    """Safe to share between threads. It holds all that it needs in memory."""

    def __init__(self, stored: StoredModel, exact: bool = False) -> None:
        """`exact` keeps to float32 where bfloat16 could be used."""
        self.stored = stored
        self.model = stored.model
        self.version = stored.version
        self.classes = stored.model.classes
        self.columns = ["image", "predicted", *self.classes, *ANSWER_COLUMNS]
        self.locate = locator(stored.folders)
        self._rule = find_rule(self.model.rule or "voting")
        networks = [network for _, network in self.model.networks]
        # By file name, so that two heads on one trunk load it and run it once.
        self._trunks = {part.trunk: network for network in networks for part in network.parts}
        files = sorted({*self._trunks, *(part.head for network in networks for part in network.parts)})
        self._sessions = dict(zip(files, map_images(lambda name: self._open(name, exact), files), strict=True))
        self._novelty = {network.novelty: dict(np.load(self.locate(network.novelty))) for network in networks}

    def _open(self, name: str, exact: bool) -> Session:
        session = Session(self.locate(name), exact)
        session.compile(OUTPUTS if name in self._trunks else ["logits"])
        return session

    def answer(self, pixels: np.ndarray, explain: bool = False) -> Answer:
        """`pixels` is height x width x 3, 8-bit RGB."""
        return self.answers([self.extract(pixels, explain)])[0]

    def answer_each(self, photos: Sequence[Photo], explain: bool = False) -> Iterator[Answer | InputError]:
        return self.map_photos(self.answers, photos, explain)

    def map_photos(
        self, work: Callable[[list[Extracted]], Sequence[Result]], photos: Sequence[Photo], explain: bool = False
    ) -> Iterator[Result | InputError]:
        """Apply `work` to batches of the photos' features: in order, on every core, and with few images in memory."""

        def read(photo: Photo) -> Extracted | InputError:
            try:
                return self.extract(photo.pixels(), explain, alone=len(photos) == 1)
            except InputError as error:
                return error

        def run_batch(batch: Sequence[Photo]) -> list[Result | InputError]:
            items = [read(photo) for photo in batch]
            readable = [item for item in items if isinstance(item, Extracted)]
            results = iter(work(readable) if readable else [])
            return [next(results) if isinstance(item, Extracted) else item for item in items]

        size = 1 if explain else min(HEAD_BATCH, len(photos) // (4 * WORKERS) + 1)
        batches = (photos[start : start + size] for start in range(0, len(photos), size))
        with single_threaded_libraries():
            for results in map_images(run_batch, batches):
                yield from results

    def extract(self, pixels: np.ndarray, explain: bool = False, alone: bool = False) -> Extracted:
        """A picture that comes `alone` has every core for its trunks."""
        sizes = {network.input_size for network in self._trunks.values()}
        inputs = {size: model_input(pixels, size)[None] for size in sizes}

        def run_trunk(name: str) -> dict[str, np.ndarray]:
            session = self._sessions[name]
            image = inputs[self._trunks[name].input_size]
            # In a run of their own: giving the maps changes how layers are fused, and with it the rounding.
            maps = session.run(session.outputs, input=image) if explain else {}
            return maps | session.run(OUTPUTS, input=image)

        results = map_images(run_trunk, self._trunks) if alone else map(run_trunk, self._trunks)
        features = dict(zip(self._trunks, results, strict=True))
        first_trunks = {network.novelty: network.parts[0].trunk for _, network in self.model.networks}
        scores = [novelty(self._novelty[name], features[trunk]["pooled"]) for name, trunk in first_trunks.items()]
        is_blank = cv2.meanStdDev(inputs[self.model.networks[0][1].input_size][0])[1].max() < BLANK_DEVIATION
        return Extracted(features, bool(is_blank or not np.mean(scores) <= 1), pixels if explain else None)

    def embeddings(self, batch: Sequence[Extracted]) -> np.ndarray:
        """Images x features: what each network's trunk pools, joined. Of a fine-tuned network, its first fold's."""
        trunks = dict.fromkeys(network.parts[0].trunk for _, network in self.model.networks)
        return np.array([np.concatenate([item.features[name]["pooled"][0] for name in trunks]) for item in batch])

    def member_probabilities(self, batch: Sequence[Extracted], folds: slice = slice(None)) -> np.ndarray:
        """Images x networks x classes, each the mean of these fold models."""

        def logits(part: Part) -> np.ndarray:
            head = self._sessions[part.head]
            features = {key: np.concatenate([item.features[part.trunk][key] for item in batch]) for key in head.inputs}
            return head.run(["logits"], **features)["logits"]

        members = []
        for member, network in self.model.networks:
            by_fold = np.concatenate([logits(part) for part in network.parts], axis=1)
            members.append(calibrate(member.calibration, by_fold[:, folds]))
        return np.stack(members, axis=1)

    def combine(self, members: np.ndarray) -> np.ndarray:
        """From `member_probabilities` to the model's own, images x classes."""
        if not self.model.rule:
            return members[:, 0]
        return calibrate(self.model.calibration, self._rule.logits(self.model.rule_parameters, members))

    def answers(self, batch: Sequence[Extracted], folds: slice = slice(None)) -> list[Answer]:
        members = self.member_probabilities(batch, folds)
        answers = []
        for item, probabilities, own_members in zip(batch, self.combine(members), members, strict=True):
            answer = self._conclude(probabilities, item.unfamiliar)
            if item.pixels is not None:
                heat = self.heat(item, self.classes.index(answer.predicted), own_members)
                answer = replace(answer, heat=overlay(item.pixels, heat))
            answers.append(answer)
        return answers

    def join(self, answers: Sequence[Answer]) -> Answer:
        """One answer for the photos of one lesion, from the mean of their probabilities."""
        probabilities = np.mean([list(answer.probabilities.values()) for answer in answers], axis=0)
        return self._conclude(probabilities, any(answer.unfamiliar for answer in answers))

    def _conclude(self, probabilities: np.ndarray, unfamiliar: bool) -> Answer:
        predicted = decide(self.model.decision_weights, probabilities)
        kept = not_ruled_out(self.model.set_thresholds, probabilities, predicted)
        warnings = []
        if unfamiliar:
            warnings.append(UNFAMILIAR)
        if self.model.generated:
            warnings.append(GENERATED)
        return Answer(
            predicted=self.classes[predicted],
            probabilities=dict(zip(self.classes, probabilities.tolist(), strict=True)),
            not_ruled_out=[self.classes[index] for index in np.argsort(-probabilities) if kept[index]],
            unfamiliar=unfamiliar,
            warning=" ".join(warnings),
        )

    def heat(self, item: Extracted, predicted: int, members: np.ndarray) -> np.ndarray:
        """The networks' heat maps, mixed by their say in the answer. `members` is networks x classes."""
        maps = []
        for _, network in self.model.networks:
            of_parts = [
                heat_map(self._sessions[part.head], item.features[part.trunk], predicted) for part in network.parts
            ]
            maps.append(np.mean(of_parts, axis=0))
        shares = self._rule.shares(self.model.rule_parameters, members[None])[0]
        return np.average(maps, axis=0, weights=shares)


def all_readable(photos: Sequence[Photo], results: Iterator[Result | InputError]) -> Iterator[Result]:
    """The results of `map_photos`, where an unreadable photo stops the work."""
    for photo, result in zip(photos, results, strict=True):
        if isinstance(result, InputError):
            raise InputError(f"Image {photo.name}: {result}") from result
        yield result
