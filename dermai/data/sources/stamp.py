"""The hash of the files that a data set is read from."""

from pathlib import Path

from dermai.config import NAMED_SOURCES, Data
from dermai.data.sources.archives import neighbours, walk
from dermai.errors import InputError
from dermai.files import value_digest
from dermai.workspace.paths import user_path
from dermai.workspace.stamps import content_stamp


def source_stamp(data: Data) -> str:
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
