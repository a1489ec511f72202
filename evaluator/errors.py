"""The two ways in which a command fails."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl


class InputError(ValueError):
    """Wrong usage or input. The command line prints the message and exits with 2."""


class RunError(RuntimeError):
    """The run failed (exit 1). `rows` holds the results of the models that did finish, if any."""

    def __init__(self, message: str, rows: pl.DataFrame | None = None) -> None:
        super().__init__(message)
        self.rows = rows


def one_line(error: BaseException) -> str:
    """A library's exception as part of a one-line message."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {text[:400]}"


def require_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{flag} must be one of {', '.join(choices)}, not {value!r}")
