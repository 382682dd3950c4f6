"""Answers that hold while the local store is unchanged. Importing MLflow to ask again takes seconds."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from dermai.files import read_json, value_digest, write_json
from dermai.workspace.paths import STORE, TRACKING_SERVER, find_root, require_root, scratch

SQLITE_HEADER = 100  # it counts the commits, in case two fall within one tick of the file's clock


def store_stamp() -> str | None:
    """None for a server, whose changes cannot be seen from here."""
    root = find_root()
    if TRACKING_SERVER or root is None or not (database := (root / STORE).resolve()).exists():
        return None
    files = sorted(database.parent.glob(f"{database.name}*"))  # with its journal, if a write is under way
    with suppress(FileNotFoundError), database.open("rb") as stream:
        states = [(str(path), (status := path.stat()).st_size, status.st_ctime_ns) for path in files]
        return value_digest(states, stream.read(SQLITE_HEADER).hex())
    return None


def logged_files_stamp() -> str:
    """Changes when a file of a logged model in the local store is touched or removed."""
    files = sorted((require_root() / STORE.parent).glob("*/models/*/artifacts/data/model/*"))
    return value_digest([(str(path), path.stat().st_size, path.stat().st_ctime_ns) for path in files])


def recall(question: Any, stamp: str | None) -> Any:
    with suppress(OSError, ValueError, KeyError, TypeError):  # a damaged memo is none
        if stamp and (memo := read_json(_path(question)))["stamp"] == value_digest(stamp, memo["answer"]):
            return memo["answer"]
    return None


def remember(question: Any, stamp: str | None, answer: Any) -> None:
    if stamp:
        with suppress(OSError):  # a workspace may be read-only
            write_json(_path(question), {"stamp": value_digest(stamp, answer), "answer": answer})


def _path(question: Any) -> Path:
    return scratch("memos") / value_digest(question)[:32]
