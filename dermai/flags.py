"""From the command line's flags for sources to the settings of params.yaml."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dermai.errors import InputError

if TYPE_CHECKING:
    from dermai.config import Source

SOURCE_FLAGS = ("--data", "--labels", "--label-column", "--image-column", "--map", "--where")


def sources_from_flags(flags: Sequence[tuple[str, str]]) -> tuple[dict[str, Any], list[Source]]:
    """An option belongs to the --data before it. Those before the first belong to all, and are returned too."""
    from dermai.config import typed_source  # so that `--help` is instant

    shared: dict[str, Any] = {}
    sources: list[dict[str, Any]] = []
    for flag, value in flags:
        options = sources[-1] if sources else shared
        if flag == "--data":
            sources.append(copy.deepcopy(shared) | {"source": value})
        elif flag == "--map":
            old, is_split, new = value.rpartition("=")
            if not (is_split and new.strip()):
                raise InputError(f"--map {value!r} must be OLD=NEW.")
            options.setdefault("map", {})[old.strip()] = new.strip()
        elif flag == "--where":
            column, is_split, wanted = value.partition("=")
            if not (is_split and column.strip("! ")):
                raise InputError(f"--where {value!r} must be COLUMN=VALUE or COLUMN!=VALUE.")
            options.setdefault("where", {}).setdefault(column.strip(), []).append(wanted.strip())
        else:
            options[flag.removeprefix("--").replace("-", "_")] = value
    return shared, [typed_source(**options) for options in sources]
