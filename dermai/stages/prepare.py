"""Checks params.yaml before any work, and writes the stamps that the other stages depend on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from dermai.config import Config, Data
from dermai.console import notice
from dermai.data.archives import neighbours, walk
from dermai.data.download import NAMED_SOURCES
from dermai.errors import InputError
from dermai.files import read_json, value_digest, write_json
from dermai.stamps import code_stamp, content_stamp, weights_stamp
from dermai.workspace import REPORTS, STAMPS, STUDIES, check_outputs_are_ours, user_path

STAGES = ("ingest", "duplicates", "split", "augment", "train", "calibrate", "ensemble", "tune", "evaluate", "report")


def run(config: Config) -> None:
    check_outputs_are_ours(Path.cwd(), [config.data.source, config.data.labels])
    for stage in (*STAGES, *STUDIES.values()):
        write_json(STAMPS / "code" / stage, code_stamp(stage))
    _stamp(STAMPS / "source", [config.data.source, config.data.labels], partial(_source_stamp, config.data))
    for name, backbone in config.backbones.items():
        _stamp(STAMPS / "weights" / name, backbone.weights, partial(weights_stamp, backbone))
    results = [REPORTS / f"{study}{suffix}" for study in STUDIES.values() for suffix in (".csv", ".json")]
    write_json(STAMPS / "studies", content_stamp(results, REPORTS))


def _stamp(path: Path, setting: object, compute: Callable[[], str]) -> None:
    """A clone has the results but perhaps not the user's files, and then the recorded stamp stands."""
    try:
        write_json(path, {"setting": setting, "content": compute()})
    except InputError as error:
        if not path.exists() or read_json(path)["setting"] != setting:
            raise
        notice(f"{error} Going on with the results that came from it.")


def _source_stamp(data: Data) -> str:
    stamps = []
    if data.source not in NAMED_SOURCES:
        source = _existing("data.source", data.source)
        stamps.append(
            content_stamp(walk(source), source) if source.is_dir() else content_stamp([source], source.parent)
        )
    if data.labels:
        labels = _existing("data.labels", data.labels)
        stamps.append(content_stamp([labels, *neighbours(labels)], labels.parent))
    return value_digest(stamps)


def _existing(key: str, text: str) -> Path:
    path = user_path(text)
    if not path.exists():
        raise InputError(f"{key} in params.yaml: there is no {path}.")
    return path
