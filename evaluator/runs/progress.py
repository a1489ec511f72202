"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

log = logging.getLogger(__name__)

LOG_EVERY_SECONDS = 60


@contextmanager
def progress(label: str, total: float) -> Iterator[Callable[[float, int], None]]:
    """Yields a function that takes the share of `total` just done, and the tokens encoded for it."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[pace]}"),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task(label, total=total, pace="")
    started = logged = time.monotonic()
    done, tokens = 0.0, 0

    def advance(work: float, encoded: int) -> None:
        nonlocal done, tokens, logged
        done, tokens, now = done + work, tokens + encoded, time.monotonic()
        left = timedelta(seconds=round((now - started) * max(0, total - done) / done))
        pace = f"{tokens / max(now - started, 1e-9):,.0f} tokens/s, {left} left"
        bar.update(task, completed=done, pace=pace)
        if bar.disable and now - logged > LOG_EVERY_SECONDS:
            log.info("%s: %.0f%%, %s", label, 100 * done / total, pace)
            logged = now

    with bar:
        yield advance
    seconds = time.monotonic() - started
    log.info("%s: %s tokens encoded in %.1f s, %s tokens/s", label, f"{tokens:,}", seconds, f"{tokens / seconds:,.0f}")
