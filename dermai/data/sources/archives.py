"""Lists the files of a folder or a zip alike, including those of zips inside it."""

import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from dermai.data.images import IMAGE_SUFFIXES, check_file_size, read_file, starts_as_image
from dermai.errors import InputError, LimitError

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}
TABLE_SUFFIXES = {".csv", ".tsv", ".tab"} | WORKBOOK_SUFFIXES
MAX_UNPACKED_BYTES = 200 * 2**30
MAX_EXPANSION = 200  # photos barely compress; a zip that grows more than this is not a data set
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError)


@dataclass(frozen=True, eq=False)
class Entry:
    path: PurePosixPath
    """Where the file is inside its source. It is only ever a name: nothing is written to it."""
    read: Callable[[], bytes]

    @cached_property
    def is_image(self) -> bool:
        """By its extension or, if that is lost or wrong, by its content."""
        suffix = self.path.suffix.lower()
        with suppress(InputError):
            return suffix in IMAGE_SUFFIXES or (suffix not in TABLE_SUFFIXES and starts_as_image(self.read()))
        return False


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def walk(folder: Path) -> Iterator[Path]:
    """Every visible file below a folder, in a fixed order. Links are followed, but not in circles."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        above = {path.resolve() for path in (Path(parent), *Path(parent).absolute().parents)}
        folders[:] = sorted(
            name for name in folders if not is_hidden(name) and Path(parent, name).resolve() not in above
        )
        yield from (Path(parent, name) for name in sorted(names) if not is_hidden(name))


def neighbours(labels: Path) -> list[Path]:
    """Tables beside a label file whose names say that they may hold its lesion groups."""
    tables = (path for path in sorted(labels.parent.iterdir()) if path.suffix.lower() in TABLE_SUFFIXES)
    named = (path for path in tables if re.search("group|lesion|metadata", path.stem, re.IGNORECASE))
    return [path for path in named if path != labels and not is_hidden(path.name) and path.is_file()]


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Files as they are named, and the images below folders."""
    files = []
    for path in paths:
        found = [file for file in walk(path) if file_entry(file, file.name).is_image] if path.is_dir() else [path]
        if not found:
            raise InputError(f"There are no images in {path}.")
        files += found
    return files


def printable(path: str | Path) -> str:
    """A file name need not be valid text."""
    return os.fsencode(path).decode(errors="backslashreplace")


def file_entry(path: Path, name: str) -> Entry:
    return Entry(PurePosixPath(printable(name)), partial(read_file, path))


def list_entries(source: Path, stack: ExitStack) -> list[Entry]:
    """The entries stay readable until `stack` closes."""
    if not source.exists():
        raise InputError(f"There is no folder or zip {source}.")
    if not source.is_dir():
        return list(_zip_entries(source, source.name, PurePosixPath(), stack))
    entries: list[Entry] = []
    for path in walk(source):
        name = path.relative_to(source).as_posix()
        if path.suffix.lower() == ".zip":
            entries += _zip_entries(path, name, PurePosixPath(name).with_suffix(""), stack)
        else:
            entries.append(file_entry(path, name))
    return entries


def _zip_entries(path: Path, name: str, prefix: PurePosixPath, stack: ExitStack, depth: int = 0) -> Iterator[Entry]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > min(MAX_UNPACKED_BYTES, max(2**30, MAX_EXPANSION * path.stat().st_size)):
            raise LimitError(
                f"{name} unpacks to {unpacked / 2**30:.1f} GB. The limit is {MAX_UNPACKED_BYTES >> 30} GB and "
                f"{MAX_EXPANSION} times the zip's size; unpack it yourself and give the folder."
            )
        if any(member.compress_type not in _ZIP_METHODS or member.flag_bits & 1 for member in archive.infolist()):
            raise InputError(
                f"{name} is encrypted, or compressed in a way that only other programs read, such as Deflate64. "
                "Unpack it and give the folder."
            )
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            parts = [part for part in member.filename.replace("\\", "/").split("/") if part not in ("", ".", "..")]
            if member.is_dir() or any(map(is_hidden, parts)):
                continue
            inner = prefix.joinpath(*parts)
            if inner.suffix.lower() == ".zip" and depth == 0:  # Dataverse's "download all" is a zip of zips
                copy = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(stack.enter_context(archive.open(member)), copy)
                copy.flush()
                yield from _zip_entries(Path(copy.name), str(inner), inner.with_suffix(""), stack, depth + 1)
            else:
                yield Entry(inner, partial(_read_member, archive, member))
    except _ZIP_ERRORS as error:
        raise InputError(f"{name} is not a whole, unencrypted zip ({error}). Give a folder or a zip.") from error


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    check_file_size(member.file_size)
    try:
        with archive.open(member) as stream:
            return stream.read(member.file_size)
    except _ZIP_ERRORS as error:
        raise InputError(f"could not be unpacked ({error})") from error
