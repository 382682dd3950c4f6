"""The Python API: `dermai.train`, `dermai.load`, and the model that they give. It runs the command line's own code."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dermai.config import PARAMS, Source, typed_source
from dermai.console import notice
from dermai.data.images import IMAGE_SUFFIXES
from dermai.data.inputs import Photo, as_photos
from dermai.data.sources.in_memory import one_for_each, write_source
from dermai.errors import InputError
from dermai.files import file_digest, value_digest
from dermai.inference.answer import Answer
from dermai.inference.predictor import Predictor, all_readable
from dermai.parallel import map_images
from dermai.serving.batch import warn_of_another_clinic
from dermai.serving.references import find_model
from dermai.workspace.init import init_workspace
from dermai.workspace.paths import LEADERBOARD, REPORT, find_root, using_workspace
from dermai.workspace.tools import reproduce

PathText = str | os.PathLike[str]
GIVEN_IMAGES = "given-images"
"""Where a workspace keeps the images that `train` was handed in memory."""


class Model(Predictor):
    """A trained model. `images` is one or many of: a path, a folder, bytes, a PIL image, or an RGB array."""

    comparison: dict[str, Any] | None = None
    """On what `adapt` returns: its scores beside its parent's."""

    def __init__(self, ref: PathText | None = None, folder: PathText | None = None) -> None:
        with using_workspace(Path(folder).resolve() if folder else None):
            self.workspace = find_root()
            super().__init__(find_model(None if ref is None else os.fspath(ref)))

    def __repr__(self) -> str:
        return f"<DermAI model {self.model.name} ({self.version}): {', '.join(self.classes)}>"

    def predict(self, images: Any, lesions: Any = None) -> pd.DataFrame:
        """A row for each image. One that cannot be read has only `image` and `error`.

        With `lesions`, an id for each image, there is a row for each lesion instead, from all of its photos.
        """
        photos = as_photos(images)
        groups = _positions_by_lesion(lesions, photos)
        results = list(self.answer_each(photos))
        warn_of_another_clinic(sum(isinstance(item, Answer) and item.unfamiliar for item in results), len(results))
        rows = []
        for lesion, positions in groups.items():
            row = {"lesion": lesion, "image": "|".join(photos[position].name for position in positions)}
            own = [results[position] for position in positions]
            answers = [result for result in own if isinstance(result, Answer)]
            if len(answers) < len(own):
                rows.append(row | {"error": "; ".join(str(result) for result in own if not isinstance(result, Answer))})
            else:
                rows.append(row | self.join(answers).row())
        columns = [*self.columns, "error"]
        return pd.DataFrame(rows, columns=columns if lesions is None else ["lesion", *columns])

    def embed(self, images: Any, lesions: Any = None) -> np.ndarray:
        """Images x features: what the model's trunks pool, before any head. With `lesions`, each lesion's mean."""
        photos = as_photos(images)
        if not photos:
            raise InputError("There are no images to embed.")
        groups = _positions_by_lesion(lesions, photos)
        features = np.array(
            list(all_readable(photos, self.map_photos(lambda batch: list(self.embeddings(batch)), photos)))
        )
        return features if lesions is None else np.array([features[positions].mean(0) for positions in groups.values()])

    def segment(self, images: Any) -> list[np.ndarray]:
        """For each image, a mask of its size that is True on the lesion."""
        photos = as_photos(images)

        def mask_of(photo: Photo) -> np.ndarray | InputError:
            try:
                pixels = photo.pixels()
            except InputError as error:
                return error
            return self.extractor.outline(pixels).mask(*pixels.shape[:2]) > 0

        return list(all_readable(photos, map_images(mask_of, photos)))

    def evaluate(
        self, source: Any, labels: Any = None, lesions: Any = None, *, report: PathText | None = None, **options: Any
    ) -> dict[str, Any]:
        """What `dermai evaluate --json` prints. `source`, `labels`, `lesions` and `options` are as for `train`."""
        from dermai.serving.outside import evaluate_outside

        with using_workspace(self.workspace), _as_source(source, labels, lesions, options) as outside:
            return evaluate_outside(self, outside, Path(report) if report else None)

    def adapt(
        self,
        source: Any,
        labels: Any = None,
        lesions: Any = None,
        *,
        name: str | None = None,
        sensitivity: float | None = None,
        **options: Any,
    ) -> "Model":
        """A model for this clinic, as from `dermai adapt`. Its `comparison` is what that prints with --json."""
        from dermai.serving.adapt import adapt_model, describe_adaptation

        with using_workspace(self.workspace), _as_source(source, labels, lesions, options) as local:
            result = adapt_model(self, local, name, sensitivity)
        notice(describe_adaptation(result))
        adapted = Model(result["version"], self.workspace)
        adapted.comparison = result
        return adapted


@dataclass(frozen=True)
class Result:
    """A workspace that has been trained."""

    folder: Path

    @property
    def leaderboard(self) -> pd.DataFrame:
        """As reports/leaderboard.csv: the best on validation first."""
        return pd.read_csv(self.folder / LEADERBOARD, dtype={"model": str}, keep_default_na=False, na_values=[""])

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    def load(self, ref: str | None = None) -> Model:
        """One of its models. The default is the best on validation."""
        return Model(ref or self.leaderboard["model"].iloc[0], self.folder)


def load(ref: PathText | None = None, folder: PathText | None = None) -> Model:
    """Load a model by name, `models:/` URI or exported folder. The default is the champion of this workspace."""
    return Model(ref, folder)


def train(
    source: Any,
    preset: str | None = None,
    folder: PathText = "dermai-project",
    *,
    labels: Any = None,
    lesions: Any = None,
    backbone: str | None = None,
    **options: Any,
) -> Result:
    """`dermai init` and `dvc repro` in `folder`. The default preset is `quick`, or that of an existing workspace.

    `source` is as on the command line, with `labels` as its table and the `options` `label_column`, `image_column`,
    `map` and `where`. It may be a list of sources, each a path or a dict of these keys. Or it holds images, with a
    list of their `labels` and, if known, their `lesions`.
    """
    root = Path(folder).expanduser().resolve()
    if preset is None and not (root / PARAMS).exists():
        preset = "quick"
    if labels is None and isinstance(source, list | tuple) and all(map(_is_source, source)):
        sources = [typed_source(**options | (item if isinstance(item, dict) else {"source": item})) for item in source]
    else:
        with _as_source(source, labels, lesions, options) as one:
            sources = [one.with_paths(lambda path: _keep_images(Path(path), root)) if _is_list(labels) else one]
    init_workspace(root, preset, sources, backbone=backbone)
    reproduce(root)
    return Result(root)


def _is_source(item: Any) -> bool:
    return isinstance(item, dict) or (
        isinstance(item, str | os.PathLike) and Path(item).suffix.lower() not in IMAGE_SUFFIXES
    )


def _is_list(labels: Any) -> bool:
    return labels is not None and not isinstance(labels, str | os.PathLike)


@contextmanager
def _as_source(source: Any, labels: Any, lesions: Any, options: dict[str, Any]) -> Iterator[Source]:
    """Images that come with a list of labels are written to a temporary folder."""
    if _is_list(labels):
        with tempfile.TemporaryDirectory() as temporary:
            written = write_source(Path(temporary, GIVEN_IMAGES), source, labels, lesions)
            yield typed_source(written, **{"name": GIVEN_IMAGES} | options)
    elif isinstance(source, str | os.PathLike) and lesions is None:
        yield typed_source(source, labels, **options)
    else:
        raise InputError("Give `labels`, a list with one for each image, or a folder or zip that holds its labels.")


def _keep_images(written: Path, root: Path) -> Path:
    """Each set of images gets a folder of its own, so that a later call overwrites nothing."""
    digest = value_digest({path.name: file_digest(path) for path in written.iterdir()})
    return Path(shutil.copytree(written, root / GIVEN_IMAGES / digest[:12], dirs_exist_ok=True))


def _positions_by_lesion(lesions: Any, photos: list[Photo]) -> dict[Any, list[int]]:
    """In the order in which the lesions first appear. Without ids, each photo stands alone."""
    ids = range(len(photos)) if lesions is None else one_for_each(lesions, photos, "lesions")
    groups: dict[Any, list[int]] = {}
    for position, lesion in enumerate(ids):
        if pd.isna(lesion) or lesion == "":
            raise InputError(f"Image {photos[position].name} has no lesion id. Give it one of its own.")
        groups.setdefault(lesion, []).append(position)
    return groups
