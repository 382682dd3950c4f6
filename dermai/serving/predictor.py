"""The one predictor behind the command line, the Python API, the MLflow model and the server."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import cv2
import numpy as np

from dermai.data.archives import find_images
from dermai.data.images import WORKERS, decode, map_images, model_input, read_file
from dermai.data.tables import ANSWER_COLUMNS
from dermai.ensembles.decision import calibrate, decide, not_ruled_out
from dermai.ensembles.rules import combine, member_weights
from dermai.errors import InputError
from dermai.models.novelty import novelty
from dermai.models.runtime import Session
from dermai.models.saved import OUTPUTS, Network, Part, SavedModel, locator
from dermai.serving.heatmaps import heat_map, overlay

if TYPE_CHECKING:
    import pandas as pd

GENERATED = "This model was trained on generated pictures, so its answers say nothing about real skin."
UNFAMILIAR = "This picture is unlike the training images. Do not rely on the answer."
BLANK_DEVIATION = 1.0
HEAD_BATCH = 32  # for a lone picture, a head spends its time on reading its weights

File = TypeVar("File")


@dataclass(frozen=True)
class Answer:
    predicted: str
    probabilities: dict[str, float]
    not_ruled_out: list[str]
    """The conformal set, likeliest first."""
    unfamiliar: bool
    warning: str
    heat: bytes | None = None
    """A PNG of the image under its heat map."""

    def row(self) -> dict[str, Any]:
        rest = {name: getattr(self, name) for name in ANSWER_COLUMNS} | {"not_ruled_out": "|".join(self.not_ruled_out)}
        return {"predicted": self.predicted, **self.probabilities, **rest}

    def record(self) -> dict[str, Any]:
        """For JSON, with the flag ahead of the diagnosis."""
        keys = ("unfamiliar", "warning", "predicted", "probabilities", "not_ruled_out")
        return {key: getattr(self, key) for key in keys}


@dataclass(frozen=True)
class Look:
    """What the trunks make of one picture."""

    features: dict[str, dict[str, np.ndarray]]
    unfamiliar: bool
    pixels: np.ndarray | None
    """Kept only for a heat map."""


class Predictor:
    """Safe to share between threads. It holds all that it needs in memory."""

    def __init__(self, model: SavedModel, folders: Sequence[Path], version: str, run_id: str | None = None) -> None:
        self.model, self.version, self.run_id, self.locate = model, version, run_id, locator(folders)
        self.classes, self.columns = model.classes, ["image", "predicted", *model.classes, *ANSWER_COLUMNS]
        self.networks = [(item, item.network) for item in model.members or [model] if item.network]
        # By name, so that two heads on one trunk load it and run it once.
        files = sorted(
            {name for _, network in self.networks for part in network.parts for name in (part.trunk, part.head)}
        )
        self._sizes = {part.trunk: network.input_size for _, network in self.networks for part in network.parts}
        self._sessions = dict(zip(files, map_images(self._open, files), strict=True))
        self._novelty = {network.novelty: dict(np.load(self.locate(network.novelty))) for _, network in self.networks}

    def _open(self, name: str) -> Session:
        session = Session(self.locate(name))
        session.compile(OUTPUTS if name in self._sizes else ["logits"])
        return session

    def predict(self, paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> "pd.DataFrame":
        """A row for each image of these files and folders. An unreadable file has only `image` and `error`."""
        import pandas as pd

        files = find_images([Path(paths)] if isinstance(paths, str | os.PathLike) else map(Path, paths))
        rows = [
            {"image": str(path)} | ({"error": str(result)} if isinstance(result, InputError) else result.row())
            for path, result in self.answer_files(files, read_file)
        ]
        return pd.DataFrame(rows, columns=[*self.columns, "error"])

    def answer_files(
        self, files: Sequence[File], read: Callable[[File], bytes], explain: bool = False
    ) -> Iterator[tuple[File, Answer | InputError]]:
        """In order, on every core, and with a bounded number of images in memory."""

        def look(file: File) -> Look | InputError:
            try:
                return self._look(decode(read(file)), explain, len(files) == 1)
            except InputError as error:
                return error

        def work(batch: Sequence[File]) -> list[tuple[File, Answer | InputError]]:
            looks = list(map(look, batch))
            answers = self._conclude([item for item in looks if isinstance(item, Look)])
            results = (next(answers) if isinstance(item, Look) else item for item in looks)
            return list(zip(batch, results, strict=True))

        size = 1 if explain else min(HEAD_BATCH, len(files) // (4 * WORKERS) + 1)
        batches = (files[start : start + size] for start in range(0, len(files), size))
        return chain.from_iterable(map_images(work, batches))

    def answer_all(self, names: Sequence[File], read: Callable[[File], bytes]) -> Iterator[Answer]:
        """As `answer_files`, but an unreadable file stops it."""
        for name, result in self.answer_files(names, read):
            if isinstance(result, InputError):
                raise InputError(f"Image {name}: {result}") from result
            yield result

    def answer(self, pixels: np.ndarray, explain: bool = False) -> Answer:
        """`pixels` is height x width x 3, 8-bit RGB."""
        return next(self._conclude([self._look(pixels, explain)]))

    def _look(self, pixels: np.ndarray, explain: bool, alone: bool = False) -> Look:
        """A picture that comes `alone` has every core for its trunks."""
        inputs = {size: model_input(pixels, size)[None] for size in set(self._sizes.values())}

        def run_trunk(name: str) -> dict[str, np.ndarray]:
            session, image = self._sessions[name], inputs[self._sizes[name]]
            # In a run of their own: giving the maps changes how layers are fused, and with it the rounding.
            maps = session.run(session.outputs, input=image) if explain else {}
            return maps | session.run(OUTPUTS, input=image)

        features = dict(zip(self._sizes, (map_images if alone else map)(run_trunk, self._sizes), strict=True))
        first_pooled = {network.novelty: features[network.parts[0].trunk]["pooled"] for _, network in self.networks}
        strangeness = np.mean([novelty(self._novelty[name], pooled) for name, pooled in first_pooled.items()])
        blank = cv2.meanStdDev(inputs[self.networks[0][1].input_size][0])[1].max() < BLANK_DEVIATION
        return Look(features, bool(blank or not strangeness <= 1), pixels if explain else None)

    def _conclude(self, looks: Sequence[Look]) -> Iterator[Answer]:
        if not looks:
            return
        model = self.model

        def logits(part: Part) -> np.ndarray:
            head = self._sessions[part.head]
            features = {key: np.concatenate([look.features[part.trunk][key] for look in looks]) for key in head.inputs}
            return head.run(["logits"], **features)["logits"]

        def network_probabilities(item: SavedModel, network: Network) -> np.ndarray:
            return calibrate(item.calibration, np.concatenate(list(map(logits, network.parts)), axis=1))

        members = np.stack([network_probabilities(*pair) for pair in self.networks], axis=1)
        combined = members[:, 0]
        if model.rule:
            combined = calibrate(model.calibration, combine(model.rule, model.rule_parameters, members))
        for look, probabilities, own_members in zip(looks, combined, members, strict=True):
            predicted = decide(model.decision_weights, probabilities)
            kept = not_ruled_out(model.set_thresholds, probabilities, predicted)
            yield Answer(
                self.classes[predicted],
                dict(zip(self.classes, probabilities.tolist(), strict=True)),
                [self.classes[index] for index in np.argsort(-probabilities) if kept[index]],
                look.unfamiliar,
                " ".join([UNFAMILIAR] * look.unfamiliar + [GENERATED] * model.generated),
                self._heat(look, int(predicted), own_members),
            )

    def _heat(self, look: Look, predicted: int, members: np.ndarray) -> bytes | None:
        if look.pixels is None:
            return None

        def of_part(part: Part) -> np.ndarray:
            return heat_map(self._sessions[part.head], look.features[part.trunk], predicted)

        maps = [np.mean(list(map(of_part, network.parts)), 0) for _, network in self.networks]
        shares = member_weights(self.model.rule or "voting", self.model.rule_parameters, members[None])[0]
        return overlay(look.pixels, np.average(maps, 0, shares))
