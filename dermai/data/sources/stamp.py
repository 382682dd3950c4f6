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
    for source in data.sources:
        if source.source not in NAMED_SOURCES:
            path = _existing("data.source", source.source)
            stamps.append(content_stamp(walk(path), path) if path.is_dir() else content_stamp([path], path.parent))
        if source.labels:
            labels = _existing("data.labels", source.labels)
            stamps.append(content_stamp([labels, *neighbours(labels)], labels.parent))
    return value_digest(stamps)


def _existing(key: str, text: str) -> Path:
    path = user_path(text)
    if not path.exists():
        raise InputError(f"{key} in params.yaml: there is no {path}.")
    return path
