"""The one predictor behind the command line, the Python API, the MLflow model and the server."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from dermai.data.archives import find_images
from dermai.data.images import decode, map_images, model_input, read_file
from dermai.data.tables import ANSWER_COLUMNS
from dermai.ensembles.decision import calibrate, decide, not_ruled_out
from dermai.ensembles.rules import combine, member_weights
from dermai.errors import InputError
from dermai.models.novelty import novelty
from dermai.models.runtime import Session
from dermai.models.saved import OUTPUTS, Network, SavedModel, locator
from dermai.serving.heatmaps import heat_map, overlay

if TYPE_CHECKING:
    import pandas as pd

GENERATED = "This model was trained on generated pictures, so its answers say nothing about real skin."
UNFAMILIAR = "This picture is unlike the training images. Do not rely on the answer."
BLANK_DEVIATION = 1.0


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
            for path, result in self.answer_files(files)
        ]
        return pd.DataFrame(rows, columns=[*self.columns, "error"])

    def answer_files(self, paths: Sequence[Path], explain: bool = False) -> Iterator[tuple[Path, Answer | InputError]]:
        """In order, on every core, and with a bounded number of images in memory."""

        def work(path: Path) -> tuple[Path, Answer | InputError]:
            try:
                return path, self.answer(decode(read_file(path)), explain, len(paths) == 1)
            except InputError as error:
                return path, error

        return map_images(work, paths)

    def answer(self, pixels: np.ndarray, explain: bool = False, alone: bool = False) -> Answer:
        """`pixels` is height x width x 3, 8-bit RGB. A picture that comes `alone` has every core for its trunks."""
        model = self.model
        inputs = {size: model_input(pixels, size)[None] for size in set(self._sizes.values())}

        def run_trunk(name: str) -> dict[str, np.ndarray]:
            session, image = self._sessions[name], inputs[self._sizes[name]]
            # In a run of their own: giving the maps changes how layers are fused, and with it the rounding.
            maps = session.run(session.outputs, input=image) if explain else {}
            return maps | session.run(OUTPUTS, input=image)

        features = dict(zip(self._sizes, (map_images if alone else map)(run_trunk, self._sizes), strict=True))

        def runs(network: Network) -> list[tuple[Session, dict[str, np.ndarray]]]:
            return [(self._sessions[part.head], features[part.trunk]) for part in network.parts]

        def network_probabilities(item: SavedModel, network: Network) -> np.ndarray:
            logits = [head.run(["logits"], **values)["logits"] for head, values in runs(network)]
            return calibrate(item.calibration, np.concatenate(logits, axis=1))

        members = np.stack([network_probabilities(*pair) for pair in self.networks], axis=1)
        probabilities = members[0, 0]
        if model.rule:
            probabilities = calibrate(model.calibration, combine(model.rule, model.rule_parameters, members))[0]
        predicted = decide(model.decision_weights, probabilities)
        kept = not_ruled_out(model.set_thresholds, probabilities, predicted)

        first_pooled = {network.novelty: runs(network)[0][1]["pooled"] for _, network in self.networks}
        strangeness = np.mean([novelty(self._novelty[name], pooled) for name, pooled in first_pooled.items()])
        blank = cv2.meanStdDev(inputs[self.networks[0][1].input_size][0])[1].max() < BLANK_DEVIATION
        unfamiliar = bool(blank or not strangeness <= 1)

        heat = None
        if explain:
            shares = member_weights(model.rule or "voting", model.rule_parameters, members)[0]
            maps = [
                np.mean([heat_map(*run, int(predicted)) for run in runs(network)], 0) for _, network in self.networks
            ]
            heat = overlay(pixels, np.average(maps, 0, shares))
        return Answer(
            self.classes[predicted],
            dict(zip(self.classes, probabilities.tolist(), strict=True)),
            [self.classes[index] for index in np.argsort(-probabilities) if kept[index]],
            unfamiliar,
            " ".join([UNFAMILIAR] * unfamiliar + [GENERATED] * model.generated),
            heat,
        )
