"""Errors that the user can mend. The command line prints them without a traceback."""

from collections.abc import Sequence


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
