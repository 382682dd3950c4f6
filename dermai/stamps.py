"""Hashes of what DVC cannot watch in a portable way: installed code, and files outside the workspace."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from dermai.config import Backbone, Config
from dermai.files import file_digest, read_json, value_digest, write_json
from dermai.models.weights import NAMED_SOURCES, weights_file
from dermai.workspace import RAW, REPORTS, SPLIT, STAMPS, scratch

PACKAGE = Path(__file__).parent
# These shape no result. The settings themselves are DVC params.
_PLUMBING = ("cluster", "config", "console", "errors", "estimate", "files", "stamps", "tracking", "workspace")


def code_stamp(stage: str) -> str:
    """Covers a stage's module and all that it imports, so that no list has to be kept up by hand."""
    found, pending = {}, [f"stages.{stage}"]
    while pending:
        module = pending.pop()
        if module not in found and not module.startswith(_PLUMBING):
            found[module], imports = _read_module(module)
            pending += imports
    if stage == "report":
        found |= {path.name: file_digest(path) for path in (PACKAGE / "evaluation/templates").iterdir()}
    return value_digest(found)


@cache
def _read_module(module: str) -> tuple[str, list[str]]:
    path = PACKAGE / f"{module.replace('.', '/')}.py"
    imports = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and (source := str(node.module)).startswith("dermai"):
            imports += [name.removeprefix("dermai.") for name in (source, *(f"{source}.{a.name}" for a in node.names))]
    return file_digest(path), [name for name in imports if (PACKAGE / f"{name.replace('.', '/')}.py").is_file()]


def content_stamp(paths: Iterable[Path], base: Path) -> str:
    """Covers the names and bytes of files. They are read again only when one of them has been touched."""
    names = {str(path.relative_to(base)): path for path in paths if path.is_file()}
    status = [(name, (info := path.stat()).st_size, info.st_mtime_ns, info.st_ctime_ns) for name, path in names.items()]
    memo = scratch("stamps") / value_digest(str(base), status)
    with suppress(FileNotFoundError):
        return str(read_json(memo))
    stamp = value_digest({name: file_digest(path) for name, path in names.items()})
    write_json(memo, stamp)
    return stamp


def weights_stamp(backbone: Backbone) -> str:
    path = None if backbone.weights in NAMED_SOURCES else weights_file(backbone.architecture, backbone.weights)
    return content_stamp([path], path.parent) if path else backbone.weights


def study_stamp(config: Config, study: str) -> str:
    """Covers the data and settings behind a study, so that its results are shown only while they hold."""
    names = config.studies.leakage.backbones if study == "leakage" else list(config.backbones)
    backbones = {name: row.model_dump() for name, row in config.backbones.items() if name in names}
    sections = [
        getattr(config.studies, study),
        config.augment,
        *([config.decision] if study == "training_size" else []),
    ]
    files = [RAW / "manifest.csv", SPLIT, *(STAMPS / "weights" / name for name in backbones)]
    return value_digest(backbones, [section.model_dump() for section in sections], list(map(file_digest, files)))


def current_study(config: Config, study: str) -> dict[str, Any] | None:
    """A study's summary, unless it has not run or the workspace has changed since."""
    path = REPORTS / f"{study}.json"
    if not path.exists() or (study == "leakage" and not config.evaluate.test):
        return None
    summary = read_json(path)
    return summary if summary["stamp"] == study_stamp(config, study) else None
