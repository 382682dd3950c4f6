"""The schema of params.yaml. The file's own comments explain each key."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from dermai.catalogue import Architecture, find_architecture
from dermai.errors import InputError, raise_all

Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]*$", max_length=60)]
Text = Annotated[str, Field(min_length=1)]
Head = Literal["tl", "aetl"]

PARAMS = Path("params.yaml")
NAMED_SOURCES = ("generated", "ham10000", "isic2018-test")
NAMED_WEIGHTS = ("random", "keras", "hub")
DERIVED_SUFFIX = ".trunk.npz"
"""Of the file that the `prepare` stage makes of a `weights: models:/...`."""
TUNED = "tuned"
"""The name and the family of the ensemble whose members Optuna picks."""
MIN_VALIDATION_SHARE = 0.2


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


def _as_text(value: Any) -> Any:
    """YAML reads the class names 1 and True as a number and a truth value."""
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Label = Annotated[str, BeforeValidator(_as_text)]


class Source(Section):
    """Where labelled images are, and how to read them."""

    source: Text
    labels: str | None = None
    label_column: Label | None = None
    image_column: Label | None = None
    map: dict[Label, Label] = {}
    where: dict[Label, Annotated[list[Label], BeforeValidator(_as_list)]] = {}
    """The values that a column must have; or must not have, if its name ends in `!`."""
    name: Text | None = None

    def with_paths(self, change: Callable[[str], Any]) -> Self:
        """The same source, with each of its paths changed."""
        source = self.source if self.source in NAMED_SOURCES else str(change(self.source))
        return self.model_copy(update={"source": source, "labels": self.labels and str(change(self.labels))})


class Data(Source):
    generated_lesions: Annotated[int, Field(ge=20)]
    more: list[Source] = []

    @property
    def sources(self) -> list[Source]:
        return [Source(**self.model_dump(include=set(Source.model_fields))), *self.more]

    @property
    def paths(self) -> list[str]:
        named = (text for source in self.sources for text in (source.source, source.labels))
        return [text for text in named if text and text not in NAMED_SOURCES]


class Split(Section):
    seed: Seed
    test_share: Annotated[float, Field(gt=0, le=0.5)]
    folds: Annotated[int, Field(ge=2, le=20)]
    find_duplicates: bool
    use_given: bool = True
    hold_out: Text | None = None


class Augment(Section):
    seed: Seed
    per_class: Annotated[int, Field(ge=0)] | None
    size: Annotated[int, Field(ge=32)]


class Train(Section):
    mode: Literal["frozen", "finetune"]
    heads: Annotated[list[Head], Field(min_length=1)]
    depths: Literal["all", "last"]
    pooling: Literal["mean", "moments"] = "mean"
    framing: Literal["centre", "lesion"] = "centre"
    white_balance: bool = False
    int8: bool | Literal["auto"] = False
    components: Count
    views: Annotated[int, Field(ge=0)] = 0
    view_range: Literal["narrow", "wide"] = "narrow"
    kernel_share: Share = 0
    units: list[Count]
    dropout: Annotated[float, Field(ge=0, lt=1)]
    feature_noise: Annotated[float, Field(ge=0)] = 0
    epochs: Count
    batch_size: Count
    learning_rate: Annotated[float, Field(gt=0)]
    schedule: Literal["cosine", "constant"]
    weight_decay: Annotated[float, Field(ge=0)]
    class_weight_power: Share
    source_weight_power: Share = 0.5
    stages: Count | None
    warm_start: bool = False
    fresh_views: bool = False
    trunk_rate: Annotated[float, Field(gt=0)] | None = None
    folds: Count | None
    max_steps: Count | None
    seed: Seed


class Backbone(Train):
    """A row of `backbones`, with `train` filling in what it leaves out."""

    architecture: str
    weights: Annotated[str, Field(min_length=1)] = "hub"
    input_size: Annotated[int, Field(le=1024)] = 224
    name: Name | None = None
    """Of its one network, instead of HEAD-ROW."""
    revision: str | None = None
    """A Hugging Face commit, instead of the catalogue's."""
    scaling: Literal["imagenet", "symmetric", "unit", "none"] | None = None
    """What an ONNX trunk expects of its pixels."""

    @property
    def catalogue_row(self) -> Architecture:
        return find_architecture(self.architecture)

    @property
    def is_derived(self) -> bool:
        """Whether it starts from the trunk of a registered model."""
        return self.weights.startswith("models:/") or self.weights.endswith(DERIVED_SUFFIX)

    @property
    def asks_for_int8(self) -> bool:
        """`auto` asks for it where it gains. Random weights are left alone, since they amplify rounding errors."""
        if self.int8 == "auto":
            return self.catalogue_row.gains_from_int8 and self.weights != "random"
        return self.int8

    @model_validator(mode="after")
    def _fits_architecture(self) -> Self:
        row = self.catalogue_row
        if self.input_size < row.min_size:
            raise ValueError(f"input_size must be at least {row.min_size}")
        if self.input_size % row.patch:
            raise ValueError(f"input_size must be a multiple of {row.patch}")
        if row.is_imported and self.mode != "frozen":
            raise ValueError(f"{self.architecture} cannot be fine-tuned; set its mode to frozen")
        if self.scaling and row.family != "onnx":
            raise ValueError("scaling is only for an ONNX trunk")
        if self.name and len(self.heads) > 1:
            raise ValueError("name is only for a row with one head")
        self._check_weights(row)
        return self

    def _check_weights(self, row: Architecture) -> None:
        if row.family == "onnx":
            if self.weights != "hub":
                raise ValueError("an ONNX trunk holds its own weights; remove the key weights")
            return
        suffixes = {}  # for each source that it has, the ending of a file from there
        if row.hub or row.family == "timm":
            suffixes["hub"] = ".safetensors"
        if self.is_derived and not row.is_imported:
            return
        if row.application:
            suffixes["keras"] = ".h5"
        if self.weights in ("hub", "keras") and self.weights not in suffixes:
            raise ValueError(f"there are no {self.weights} weights for {self.architecture}")
        if self.weights not in NAMED_WEIGHTS and not self.weights.endswith(tuple(suffixes.values())):
            endings = " or ".join(suffixes.values())
            raise ValueError(f"weights must be random, keras, hub, a models:/ URI or a file ending in {endings}")


class Ensemble(Section):
    rule: str
    members: Annotated[list[str], Field(min_length=2)]


class Tune(Section):
    trials: Annotated[int, Field(ge=0)]
    seed: Seed


class Decision(Section):
    prior_power: Share
    critical: list[Label]
    critical_sensitivity: Share
    coverage: Annotated[float, Field(ge=0.5, lt=1)]
    critical_coverage: Annotated[float, Field(ge=0.5, lt=1)] = 0.99


class Evaluate(Section):
    test: bool
    malignant: list[Label]
    resamples: Annotated[int, Field(ge=100)]


class Promote(Section):
    sensitivity_floor: Share
    margin: Share


class Leakage(Section):
    backbones: Annotated[list[str], Field(min_length=1)]
    input_size: Count
    per_class: Count | None
    seeds: Count
    epochs: Count


class TrainingSize(Section):
    folds: Annotated[list[Annotated[int, Field(ge=2, le=20)]], Field(min_length=2)]


class Clinics(Section):
    backbone: str | None = None
    min_images: Count = 100


class Studies(Section):
    leakage: Leakage
    training_size: TrainingSize
    clinics: Clinics = Clinics()


class Cluster(Section):
    address: Annotated[str, Field(min_length=1)] | None = None


class NetworkRow(NamedTuple):
    head: Head
    backbone: str


class Config(Section):
    preset: str
    data: Data
    split: Split
    augment: Augment
    train: Train
    backbones: Annotated[dict[Name, Backbone], Field(min_length=1)]
    ensembles: dict[Name, Ensemble]
    tune: Tune
    decision: Decision
    evaluate: Evaluate
    promote: Promote
    studies: Studies
    cluster: Cluster = Cluster()

    @property
    def networks(self) -> dict[str, NetworkRow]:
        """Each network's name, with its head and its backbone."""
        heads: tuple[Head, ...] = ("tl", "aetl")
        return {
            row.name or network_name(head, name): NetworkRow(head, name)
            for head in heads
            for name, row in self.backbones.items()
            if head in row.heads
        }

    @property
    def copies_follow_lesion(self) -> bool:
        """All backbones share the augmented copies, which are drawn around the lesion if any of them frames it."""
        return any(row.framing == "lesion" for row in self.backbones.values())

    def _problems(self) -> list[str]:
        problems = []
        given = {f"ensembles.{name}": name for name in self.ensembles}
        given |= {f"backbones.{key}.name": row.name for key, row in self.backbones.items() if row.name}
        for where, name in given.items():
            if name == TUNED or name.startswith(("tl-", "aetl-")):
                problems.append(f"{where}: that name is reserved; choose another")
            elif list(given.values()).count(name) > 1:
                problems.append(f"{where}: another model has that name; choose another")
        for name, ensemble in self.ensembles.items():
            if len(set(ensemble.members)) < len(ensemble.members):
                problems.append(f"ensembles.{name}.members: a member is listed twice")
        members = {name: set(ensemble.members) for name, ensemble in self.ensembles.items()}
        if unknown := set().union(*members.values()) - set(self.networks):
            affected = [name for name in members if members[name] & unknown]
            problems.append(
                f"ensembles: {', '.join(affected)} list members that no row of backbones gives: "
                f"{', '.join(sorted(unknown))}. Remove those members, or set `ensembles: {{}}`. "
                f"The networks are {', '.join(self.networks)}."
            )
        for name, backbone in self.backbones.items():
            if backbone.folds and not MIN_VALIDATION_SHARE <= backbone.folds / self.split.folds <= 1:
                problems.append(f"backbones.{name}.folds: must be from a fifth of split.folds to all of them")
        return problems


def typed_source(
    source: str | os.PathLike[str], labels: str | os.PathLike[str] | None = None, **options: Any
) -> Source:
    """A source as typed, with absolute paths. A folder that is called ham10000 is meant before the download."""

    def absolute(path: str | os.PathLike[str]) -> str:
        return str(Path(path).expanduser().absolute())

    is_named = isinstance(source, str) and source in NAMED_SOURCES and not Path(source).exists()
    values = {"source": source if is_named else absolute(source), "labels": labels and absolute(labels)}
    given = {key: value for key, value in options.items() if value is not None}
    return _validate(Source, values | given, "Mend the source's options:")


def network_name(head: str, backbone: str) -> str:
    return f"{head}-{backbone}"


def read_yaml(path: Path, loader: YAML | None = None) -> Any:
    try:
        return (loader or YAML(typ="safe")).load(path.read_bytes())
    except FileNotFoundError as error:
        raise InputError(f"There is no {path} here. Run `dermai init` to make a workspace.") from error
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error


def load_config(path: Path = PARAMS) -> Config:
    return parse_config(read_yaml(path), path)


def parse_config(values: Any, path: Path = PARAMS) -> Config:
    heading = f"Mend {path}:"
    if not isinstance(values, dict):
        raise InputError(f"{heading} it holds no settings. Run `dermai init` to write them.")
    train = values.get("train")
    rows = values.get("backbones")
    if isinstance(train, dict) and isinstance(rows, dict):
        _validate(Train, train, heading, "train")  # first, so that a fault here is not repeated for each row
        filled = {name: {"architecture": name, **train, **row} for name, row in rows.items() if isinstance(row, dict)}
        values = {**values, "backbones": {**rows, **filled}}
    config = _validate(Config, values, heading)
    raise_all(heading, config._problems())
    return config


def _validate(schema: type[Section], values: dict[str, Any], heading: str, *prefix: str) -> Any:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        words = {"extra_forbidden": "unknown key", "missing": "missing key"}
        lines = []
        for fault in error.errors():
            found = "" if isinstance(fault["input"], dict) else f", not {fault['input']!r}"
            text = words.get(fault["type"], fault["msg"].removeprefix("Value error, ") + found)
            lines.append(f"{'.'.join(map(str, (*prefix, *fault['loc'])))}: {text}")
        raise InputError("\n  ".join([heading, *lines])) from error
