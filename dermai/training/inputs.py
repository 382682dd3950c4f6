"""A task's images as a backbone sees them: plain, or as random views."""

from collections.abc import Callable, Sequence

import numpy as np

from dermai.config import Backbone, Config
from dermai.data.augmentation import VIEW, WIDE_VIEW, random_for, random_view
from dermai.data.images import Square, central_square
from dermai.files import value_digest
from dermai.inference.framing import ON_LESION, USUAL_LIGHT, Framer, trunk_input
from dermai.inference.saved import Preprocessing
from dermai.parallel import map_images
from dermai.training.task import Task
from dermai.workspace.stamps import code_stamp


def preprocessing_of(settings: Backbone) -> Preprocessing:
    return Preprocessing(
        input_size=settings.input_size,
        framing=ON_LESION if settings.framing == "lesion" else None,
        light=USUAL_LIGHT if settings.white_balance else None,
    )


class ModelInputs:
    def __init__(self, task: Task, settings: Backbone) -> None:
        self.task = task
        self._settings = settings
        self._preprocessing = preprocessing_of(settings)
        self._framer = Framer() if self._preprocessing.framing else None

    def load(self, rows: np.ndarray, view: int | None = None) -> np.ndarray:
        """Rows x size x size x 3. `view` numbers a random view: the same number and image give the same one."""
        return np.stack(list(map_images(lambda row: self._one(row, view), rows)))

    def _one(self, row: int, view: int | None) -> np.ndarray:
        pixels = self.task.pixels(row)
        is_copy = row >= len(self.task.split)  # a copy was framed when it was drawn
        frame = self._framer.frame(pixels) if self._framer and not is_copy else None
        if view is None:
            return trunk_input(pixels, self._preprocessing, frame)
        random = random_for(self.task.files[row], self._settings.seed, view)
        strength = WIDE_VIEW if self._settings.view_range == "wide" else VIEW
        drawn = random_view(pixels, self._settings.input_size, random, strength, frame)
        return trunk_input(drawn, self._preprocessing, None)

    def keys(self, rows: np.ndarray, view: int | None = None) -> Sequence[str]:
        """For each row, a hash of all that `load` depends on."""
        randomness = None if view is None else [self._settings.seed, view, self._settings.view_range]
        recipe = value_digest(code_stamp("training.inputs.ModelInputs"), self._preprocessing.model_dump(), randomness)
        return [f"{file}-{recipe[:16]}" for file in self.task.files[rows]]


def copies_frame(config: Config) -> Callable[[np.ndarray], Square]:
    """What the augmented copies are drawn around."""
    return Framer().frame if config.copies_follow_lesion else central_square
