"""One engine in this process."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from evaluator.engines.background import Worker, result_of
from evaluator.engines.tasks import Engine, Result, Tag, Task


class LocalPool:
    """With `overlap`, the caller prepares the next job and stores the last one while a GPU or a server works."""

    def __init__(self, engine: Engine, overlap: bool) -> None:
        self.engine, self.worker = engine, Worker() if overlap else None

    def map(self, jobs: Iterable[tuple[Tag, Task]]) -> Iterator[tuple[Tag, Any]]:
        if not self.worker:
            yield from ((tag, self.engine.perform(task)) for tag, task in jobs)
            return
        running: tuple[Tag, Future[Any]] | None = None
        for tag, task in jobs:
            finished = running and (running[0], result_of(running[1]))
            running = tag, self.worker.submit(self.engine.perform, task)
            if finished:
                yield finished
        if running:
            yield running[0], result_of(running[1])

    def each(self, function: Callable[[], Result]) -> list[Result]:
        return [function()]

    def close(self) -> None:
        if self.worker:
            self.worker.close()
        del self.engine
        free_memory()


def free_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
