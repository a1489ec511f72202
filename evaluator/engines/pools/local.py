"""One engine in this process."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from evaluator.engines.background import in_background, result_of
from evaluator.engines.tasks import Engine, Result, Tag, Task


class LocalPool:
    """With `overlap`, the caller prepares the next job and stores the last one while a GPU or a server works."""

    def __init__(self, engine: Engine, overlap: bool) -> None:
        self.engine, self.overlap = engine, overlap

    def map(self, jobs: Iterable[tuple[Tag, Task]]) -> Iterator[tuple[Tag, Any]]:
        if not self.overlap:
            yield from ((tag, self.engine.perform(task)) for tag, task in jobs)
            return
        running: tuple[Tag, Future[Any]] | None = None
        for tag, task in jobs:
            finished = running and (running[0], result_of(running[1]))
            running = tag, in_background(self.engine.perform, task)
            if finished:
                yield finished
        if running:
            yield running[0], result_of(running[1])

    def each(self, function: Callable[[], Result]) -> list[Result]:
        return [function()]

    def close(self) -> None:
        del self.engine
        free_memory()


def free_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
