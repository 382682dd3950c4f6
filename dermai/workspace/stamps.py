"""Hashes of what DVC cannot watch: installed code, defaults of settings, and files outside the workspace."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from dermai.config import DERIVED_SUFFIX, NAMED_WEIGHTS, Backbone, Config
from dermai.errors import InputError
from dermai.files import file_digest, read_json, value_digest, write_json
from dermai.workspace.fingerprint import fingerprint
from dermai.workspace.paths import PACKAGE, RAW, REPORTS, SPLIT, STAMPS, scratch, user_path


def content_stamp(paths: Iterable[Path], base: Path) -> str:
    """Covers the names and bytes of files. They are read again only when one of them has been touched."""
    files = {str(path.relative_to(base)): path for path in paths if path.is_file()}
    states = {name: path.stat() for name, path in files.items()}
    times = [(name, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for name, state in states.items()]
    question = value_digest(str(base), times)
    return _remembered(question, lambda: value_digest({name: file_digest(path) for name, path in files.items()}))


def code_stamp(start: str, without: str = "") -> str:
    """The `fingerprint` of a definition, remembered until a file of the package changes."""
    return _remembered(value_digest(_package_stamp(), start, without), lambda: fingerprint(start, without))


@cache
def _package_stamp() -> str:
    return content_stamp(sorted(PACKAGE.rglob("*.py")), PACKAGE)


def _remembered(question: str, compute: Callable[[], str]) -> str:
    """A memo carries its own checksum, so one that is damaged is computed again."""
    path = scratch("stamps") / question
    with suppress(OSError, ValueError, TypeError):
        stamp, checksum = read_json(path)
        if checksum == value_digest(stamp):
            return str(stamp)
    stamp = compute()
    write_json(path, [stamp, value_digest(stamp)])
    return str(stamp)


def local_weights(backbone: Backbone) -> Path | None:
    """The user's own file behind a backbone, if it has one."""
    if backbone.weights.startswith("models:/"):
        key, typed = "weights", str(derived_file(backbone.weights))
    elif backbone.catalogue_row.family == "onnx":
        key, typed = "architecture", backbone.architecture
    elif backbone.weights not in NAMED_WEIGHTS:
        key, typed = "weights", backbone.weights
    else:
        return None
    path = user_path(typed)
    if not path.is_file():
        raise InputError(f"{backbone.architecture}: there is no weights file {path}. Mend `{key}` in params.yaml.")
    return path


def derived_file(uri: str) -> Path:
    """Where the `prepare` stage leaves the trunk of a registered model."""
    return scratch("derived") / value_digest(uri)[:16] / f"parent{DERIVED_SUFFIX}"


def weights_stamp(backbone: Backbone) -> str:
    path = local_weights(backbone)
    return content_stamp([path], path.parent) if path else backbone.weights


def recipe_stamp(backbone: Backbone) -> str:
    """Covers a backbone's settings with their defaults, its row of the catalogue, and the code that trains it."""
    row = {key: value for key, value in asdict(backbone.catalogue_row).items() if key not in ("cost", "licence")}
    code = code_stamp("training.runner.train", without="train_finetuned" if backbone.mode == "frozen" else "")
    return value_digest(backbone.model_dump(exclude_none=True, exclude={"name"}), row, code)


def study_stamp(config: Config, study: str) -> str:
    """Covers the data and settings behind a study, so that its results are shown only while they hold."""
    names = config.studies.leakage.backbones if study == "leakage" else list(config.backbones)
    sections = [getattr(config.studies, study), config.augment]
    if study != "leakage":
        sections.append(config.decision)
    backbones = [STAMPS / "weights" / name for name in config.backbones if name in names]
    files = [RAW / "manifest.csv", SPLIT, *backbones]
    return value_digest([section.model_dump() for section in sections], [file_digest(path) for path in files])


def current_study(config: Config, study: str) -> dict[str, Any] | None:
    """A study's summary, unless it has not run or the workspace has changed since."""
    path = REPORTS / f"{study}.json"
    if not path.exists() or (study == "leakage" and not config.evaluate.test):
        return None
    summary = read_json(path)
    return summary if summary["stamp"] == study_stamp(config, study) else None
