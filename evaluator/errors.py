"""The ways in which a command fails, and how it says so."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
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


class CannotLoad(RunError):
    """An engine failed while it loaded its model."""


class NoLikelihoods(RunError):
    """A server cannot say how likely a given text is, though it may well reply to a chat."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the server gives no likelihoods of sentences: {cause}. What works on a chat endpoint is "
            "`bias-eval audit`, and `sweep` with --pairs bbq or winogender and with --tasks"
        )
        self.cause = cause


class EngineDied(RunError):
    """One of an engine's processes is gone, so a new engine may well do the same job."""


@contextmanager
def recorded_messages() -> Iterator[list[tuple[int, str]]]:
    """Collect our log's levels and texts in a worker process, whose own output the user does not see."""
    logger, handler = logging.getLogger("evaluator"), BufferingHandler(capacity=1000)
    messages: list[tuple[int, str]] = []
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
        messages += [(record.levelno, record.getMessage()) for record in handler.buffer]


def one_line(error: BaseException) -> str:
    """A library's exception as part of a one-line message."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {text[:400]}"


def require_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{flag} must be one of {', '.join(choices)}, not {value!r}")


class _Named(RunError):
    """Its message names the model."""


@contextmanager
def failing_as(model: str) -> Iterator[None]:
    """A model can fail in any way that its libraries can. This names it, in one line."""
    try:
        yield
    except (InputError, _Named):  # the latter is a judge's failure, within the work of the model that it judges
        raise
    except Exception as error:
        logging.getLogger("evaluator").debug("%s failed", model, exc_info=True)
        raise _Named(f"{model} failed: {one_line(error)}") from error
