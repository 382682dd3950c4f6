"""The saved format: one JSON record, and the ONNX and NumPy files that it names by their hash."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dermai.errors import InputError
from dermai.files import file_digest, replacing, value_digest, write_json

FORMAT = 2
MODEL_FILE = "model.json"
ADAPTED = "adapted"
"""The family of what `dermai adapt` makes."""
OUTPUTS = ("pooled", "cells")
"""What a trunk gives its heads."""
HALF_MARK = "bfloat16"
"""In the metadata of a trunk's ONNX file if its heads learned from features in that precision."""
INT8_MARK = "int8"
"""In the metadata of a quantised trunk's ONNX file, and at the start of the names of the nodes that round."""

FileName = Annotated[str, Field(pattern=r"^[a-z0-9][\w.-]*$")]
Locator = Callable[[str], Path]


class DamagedModel(InputError):
    def __str__(self) -> str:
        return (
            f"{self.args[0]} `dvc repro` restores the current models, and `dermai promote` then a lost champion. "
            "An earlier version needs a backup of mlruns/, and an exported folder a new export."
        )


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Part(Record):
    """A trunk and a head that gives logits for each fold it holds. A frozen network is one part."""

    trunk: FileName
    head: FileName
    keras_logits: list[list[float]]
    """What Keras computed for `probe_input`, folds x classes."""


class Framing(Record):
    """How the square that a model sees is laid on the lesion."""

    segmenter: FileName
    margin: float
    """The frame's side over the lesion's extent, where the photo allows it."""
    smallest: float
    """The least side, as a share of the lit field's shorter one."""


class Preprocessing(Record):
    """From a photo to a trunk's input."""

    input_size: int
    framing: Framing | None = None
    """None takes the central square."""
    light: tuple[float, float, float] | None = None
    """The colour that white balance gives every picture's light, or None to leave the colours alone."""


class Screening(Record):
    """Past these limits a photo is unusable. `inference/quality.py` says what each measures."""

    framing: Framing
    min_side: float
    min_sharpness: float
    min_lesion_logit: float
    max_cut: float
    max_novelty: float


class Adaptation(Record):
    """How a model's scores follow from its parent's. `inference/adapted.py` gives the formula."""

    method: str
    covers: list[list[float]]
    """The parent's classes x the local ones: 1 where a local class stands for a class of the parent."""
    parent_weight: float
    head_weight: float
    bias: list[float]
    head: FileName | None
    unchecked: list[str]
    """The parent's classes that the local images lack. They follow the local ones among the model's classes."""
    unchecked_weight: float
    novelty_limit: float


class Network(Preprocessing):
    parts: list[Part]
    novelty: FileName

    def files(self) -> list[str]:
        names = [self.novelty, *(name for part in self.parts for name in (part.trunk, part.head))]
        return [*names, self.framing.segmenter] if self.framing else names

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(input_size=self.input_size, framing=self.framing, light=self.light)


class Calibration(Record):
    temperature: float
    bias: list[float]


class Provenance(Record):
    source: str
    """`generated`, `ham10000` or `other`."""
    data_digest: str
    split_digest: str
    images: dict[str, int]
    """Of the training part, by class."""
    sources: dict[str, int] = {}
    """The same, by source."""
    seen: FileName
    inherited: list[FileName] = []
    """The `seen` of each model whose fine-tuned trunk a network started from."""

    @property
    def seen_files(self) -> list[str]:
        return [self.seen, *self.inherited]


class SavedModel(Record):
    format: int = FORMAT
    name: str
    family: str
    classes: list[str]
    settings: dict[str, Any]
    data: Provenance
    network: Network | None = None
    backbone: str | None = None
    """The row of params.yaml that a network came from."""
    members: list["SavedModel"] = []
    rule: str | None = None
    rule_parameters: dict[str, Any] = {}
    calibration: Calibration
    decision_weights: list[float]
    """The label is the class with the largest probability times weight."""
    set_thresholds: list[float]
    """A class is ruled out when its probability is below its threshold."""
    coverage: float
    screening: Screening | None = None
    """Format 1 has none. Its models name no unusable photo, and keep their sets for unfamiliar ones."""
    parent: "SavedModel | None" = None
    adaptation: Adaptation | None = None
    validation: dict[str, float]

    @property
    def digest(self) -> str:
        """Of the fields that it was stored with, so that a later format's new fields do not change it."""
        return value_digest(self.model_dump(exclude_unset=True))[:32]

    @property
    def networks(self) -> list[tuple["SavedModel", Network]]:
        """Its members, or itself, each with its network."""
        if self.parent:
            return self.parent.networks
        return [(item, item.network) for item in self.members or [self] if item.network]

    @property
    def lineage(self) -> list["SavedModel"]:
        """Itself, and the models that it was adapted from."""
        return [self, *self.parent.lineage] if self.parent else [self]

    def all_files(self) -> set[str]:
        return set(self.files()).union(*(member.files() for member in self.members))

    @property
    def generated(self) -> bool:
        return self.data.source == "generated"

    def files(self) -> Iterator[str]:
        """Its own files and its parent's, without its members'."""
        if self.parent:
            yield from self.parent.all_files()
        yield from self.data.seen_files
        if self.screening:
            yield self.screening.framing.segmenter
        if self.adaptation and self.adaptation.head:
            yield self.adaptation.head
        if self.network:
            yield from self.network.files()


def write_model(path: Path, model: SavedModel) -> None:
    values = model.model_dump(mode="json")
    write_json(path, values | {"checksum": value_digest(values)})


def read_model(path: Path) -> SavedModel:
    try:
        values = json.loads(path.read_bytes())
        if values["format"] > FORMAT:
            raise InputError(
                f"{path} has format {values['format']}, and this DermAI reads up to {FORMAT}. Upgrade DermAI."
            )
        if values["format"] > 1 and values.pop("checksum") != value_digest(values):
            raise DamagedModel(f"{path} was changed after it was saved.")
        return SavedModel.model_validate(values)
    except (OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError, ValidationError) as error:
        raise DamagedModel(f"{path} is not a saved DermAI model ({error}).") from error


def store(folder: Path, name: str, content: bytes) -> str:
    """Write a file under `name` plus its hash, and return the name."""
    stem, suffix = name.split(".")
    name = f"{stem}-{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"
    with replacing(folder / name) as temporary:
        temporary.write_bytes(content)
    return name


def pack_arrays(**arrays: Any) -> bytes:
    stream = io.BytesIO()
    np.savez(stream, allow_pickle=False, **arrays)
    return stream.getvalue()


def is_intact(path: Path) -> bool:
    """Whether a file that `store` wrote is there, and still has the hash that its name ends in."""
    return path.is_file() and path.stem.endswith(file_digest(path)[:16])


def locator(folders: Iterable[Path]) -> Locator:
    """Finds a model's file by its name. A damaged file is never handed out."""
    searched = list(folders)

    def locate(name: str) -> Path:
        candidates = [folder / name for folder in searched if (folder / name).exists()]
        if not candidates:
            raise DamagedModel(f"The model's file {name} is missing from {searched[0]}.")
        for path in candidates:
            if is_intact(path):
                return path
        raise DamagedModel(f"The model's file {candidates[0]} is damaged.")

    return locate


def probe_input(size: int) -> np.ndarray:
    """A brown spot on textured skin, in whole-number arithmetic so that every machine draws the same."""
    rows, columns = np.indices((size, size))
    spot = np.maximum(0, 100 - 900 * ((rows - size // 2) ** 2 + (columns - size // 2) ** 2) // size**2)
    shade = spot + (rows * 7 + columns * columns) % 13
    return (np.array([225, 180, 165]) - shade[..., None]).astype(np.float32)[None]
