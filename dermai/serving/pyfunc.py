"""What `mlflow.pyfunc.load_model` and `mlflow models serve` load."""

from pathlib import Path

import pandas as pd
from mlflow.exceptions import MlflowException

from dermai.data.inputs import as_photos
from dermai.errors import InputError
from dermai.inference.predictor import Predictor, StoredModel, all_readable
from dermai.inference.saved import MODEL_FILE, read_model
from dermai.tracking.registry import with_members


class ImageModel:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, images: pd.DataFrame) -> pd.DataFrame:
        """`images` has the bytes of image files in its column `image`."""
        photos = as_photos(map(bytes, images["image"]))
        answers = all_readable(photos, self.predictor.answer_each(photos))
        try:
            return pd.DataFrame(answer.row() for answer in answers)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error


def _load_pyfunc(data_path: str) -> ImageModel:
    folder = Path(data_path).resolve()
    model = read_model(folder / MODEL_FILE)
    return ImageModel(Predictor(StoredModel(model, with_members(folder, None), model.digest[:8])))
