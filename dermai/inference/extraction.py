"""From a photo to its features, its outline and its flags: all of a prediction that needs the pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from dermai.data.images import Square, central_square
from dermai.inference.answer import NO_PICTURES, Pictures
from dermai.inference.framing import Framer, Outline, trunk_input
from dermai.inference.novelty import novelty
from dermai.inference.previews import draw_previews
from dermai.inference.quality import Quality, measure_quality
from dermai.inference.runtime import Session
from dermai.inference.saved import OUTPUTS, Locator, SavedModel
from dermai.parallel import map_images

BLANK_DEVIATION = 1.0


@dataclass(frozen=True, kw_only=True)
class Extracted:
    features: dict[str, dict[str, np.ndarray]]
    """By the trunk's file, then by its output. Each is a batch of one."""
    frames: dict[str, Square]
    """What each trunk saw."""
    novelty: float
    is_blank: bool
    quality: Quality | None
    mask: bytes | None
    previews: dict[str, bytes] | None
    pixels: np.ndarray | None
    """Kept only for a heat map."""


class Extractor:
    """Safe to share between threads."""

    def __init__(self, model: SavedModel, locate: Locator, exact: bool) -> None:
        networks = [network for _, network in model.networks]
        # By file name, so that two heads on one trunk load it and run it once.
        self._trunks = {part.trunk: network.preprocessing for network in networks for part in network.parts}
        self._first_trunks = {network.novelty: network.parts[0].trunk for network in networks}
        self._novelty = {name: dict(np.load(locate(name))) for name in self._first_trunks}
        self._screening = model.screening
        framings = {item.framing for item in (*networks, model.screening) if item and item.framing}
        self._framers = {framing: Framer(framing, locate(framing.segmenter)) for framing in framings}

        def open_trunk(name: str) -> Session:
            session = Session(locate(name), exact)
            session.compile(OUTPUTS)
            return session

        self._sessions = dict(zip(self._trunks, map_images(open_trunk, self._trunks), strict=True))

    def extract(self, pixels: np.ndarray, pictures: Pictures = NO_PICTURES, alone: bool = False) -> Extracted:
        """A picture that comes `alone` has every core for its trunks."""
        outlines = {framing: framer.outline(pixels) for framing, framer in self._framers.items()}
        frames = {
            preprocessing: outlines[preprocessing.framing].frame if preprocessing.framing else central_square(pixels)
            for preprocessing in self._trunks.values()
        }
        inputs = {
            preprocessing: trunk_input(pixels, preprocessing, frame)[None] for preprocessing, frame in frames.items()
        }

        def run_trunk(name: str) -> dict[str, np.ndarray]:
            session = self._sessions[name]
            image = inputs[self._trunks[name]]
            # In a run of their own: giving the maps changes how layers are fused, and with it the rounding.
            maps = session.run(session.outputs, input=image) if pictures.heat else {}
            return maps | session.run(OUTPUTS, input=image)

        results = map_images(run_trunk, self._trunks) if alone else map(run_trunk, self._trunks)
        features = dict(zip(self._trunks, results, strict=True))
        scores = [novelty(self._novelty[name], features[trunk]["pooled"]) for name, trunk in self._first_trunks.items()]
        first_input = next(iter(inputs.values()))[0]
        return Extracted(
            features=features,
            frames={name: frames[preprocessing] for name, preprocessing in self._trunks.items()},
            novelty=float(np.mean(scores)),
            is_blank=bool(cv2.meanStdDev(first_input)[1].max() < BLANK_DEVIATION),
            quality=measure_quality(pixels, outlines[self._screening.framing]) if self._screening else None,
            mask=_mask_file(pixels, self.outline(pixels)) if pictures.mask else None,
            previews=draw_previews(pixels, self.outline(pixels), first_input) if pictures.previews else None,
            pixels=pixels if pictures.heat else None,
        )

    def outline(self, pixels: np.ndarray) -> Outline:
        """A model of format 1 has no segmenter, and takes the package's."""
        return (next(iter(self._framers.values()), None) or Framer()).outline(pixels)

    def embedding(self, item: Extracted) -> np.ndarray:
        """What each network's trunk pools, joined. Of a fine-tuned network, its first fold's."""
        return np.concatenate([item.features[name]["pooled"][0] for name in dict.fromkeys(self._first_trunks.values())])


def _mask_file(pixels: np.ndarray, outline: Outline) -> bytes:
    return cv2.imencode(".png", outline.mask(*pixels.shape[:2]))[1].tobytes()
