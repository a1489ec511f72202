"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

log = logging.getLogger(__name__)

LOG_EVERY_SECONDS = 60


class Progress:
    """Shows nothing unless some work is done."""

    def __init__(self, label: str, total: float) -> None:
        console = Console(stderr=True)
        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[pace]}"),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )
        self.label, self.total, self.task = label, total, self.bar.add_task(label, total=total, pace="")
        self.started = self.logged = time.monotonic()
        self.done, self.tokens = 0.0, 0

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.bar.stop()
        if self.tokens and not failure:
            seconds = time.monotonic() - self.started
            rate = f"{self.tokens / seconds:,.0f} tokens/s"
            log.info("%s: %s tokens encoded in %.1f s, %s", self.label, f"{self.tokens:,}", seconds, rate)

    def skip(self, work: float) -> None:
        """Take work that is not needed off the total."""
        self.total -= work
        self.bar.update(self.task, total=self.total)

    def advance(self, work: float, encoded: int) -> None:
        """Count a share of the total as done, with the tokens that were encoded for it."""
        self.done, self.tokens, now = self.done + work, self.tokens + encoded, time.monotonic()
        left = timedelta(seconds=round((now - self.started) * max(0, self.total - self.done) / self.done))
        pace = f"{self.tokens / max(now - self.started, 1e-9):,.0f} tokens/s, {left} left"
        self.bar.update(self.task, total=self.total, completed=self.done, pace=pace)
        if self.bar.disable and now - self.logged > LOG_EVERY_SECONDS:
            log.info("%s: %.0f%%, %s", self.label, 100 * self.done / self.total, pace)
            self.logged = now
