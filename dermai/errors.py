"""Errors that the user can mend. The command line prints them without a traceback."""

from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Bad input. The message names the file, row or key at fault and what to do next."""


class LimitError(InputError):
    """Input past a stated size limit."""


class Refusal(Exception):
    """A well-formed request that a gate turns down."""


def raise_all(heading: str, problems: Sequence[str]) -> None:
    """Report every problem at once, so that one round of mending is enough."""
    if problems:
        raise InputError("\n  ".join([heading, *problems]))


def some_of(names: Iterable[object], limit: int = 8) -> str:
    """The first few, for a message."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more
