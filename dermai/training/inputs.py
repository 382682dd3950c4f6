"""A task's images as a backbone sees them: plain, or as random views."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dermai.config import Backbone
from dermai.data.augmentation import random_for, random_view
from dermai.data.images import model_input
from dermai.files import value_digest
from dermai.parallel import map_images
from dermai.training.task import Task
from dermai.workspace.stamps import code_stamp


@dataclass(frozen=True)
class ModelInputs:
    task: Task
    settings: Backbone

    def load(self, rows: np.ndarray, view: int | None = None) -> np.ndarray:
        """Rows x size x size x 3. `view` numbers a random view: the same number and image give the same one."""
        return np.stack(list(map_images(lambda row: self._one(row, view), rows)))

    def _one(self, row: int, view: int | None) -> np.ndarray:
        pixels = self.task.pixels(row)
        if view is None:
            return model_input(pixels, self.settings.input_size)
        return random_view(pixels, self.settings.input_size, random_for(self.task.files[row], self.settings.seed, view))

    def keys(self, rows: np.ndarray, view: int | None = None) -> Sequence[str]:
        """For each row, a hash of all that `load` depends on."""
        randomness = None if view is None else [self.settings.seed, view]
        recipe = value_digest(code_stamp("training.inputs.ModelInputs"), self.settings.input_size, randomness)[:16]
        return [f"{file}-{recipe}" for file in self.task.files[rows]]
