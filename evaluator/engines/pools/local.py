"""One engine in this process."""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from evaluator.engines.base import Engine, Job, Result, Tag, perform


class LocalPool:
    """With `overlap`, the caller prepares the next job and stores the last one while a GPU or a server works."""

    def __init__(self, engine: Engine, overlap: bool) -> None:
        self.engine = engine
        self.worker = ThreadPoolExecutor(1) if overlap else None

    def map(self, jobs: Iterable[tuple[Tag, Job]]) -> Iterator[tuple[Tag, Any]]:
        if not self.worker:
            yield from ((tag, perform(self.engine, job)) for tag, job in jobs)
            return
        running: deque[tuple[Tag, Future[Any]]] = deque()
        for tag, job in jobs:
            running.append((tag, self.worker.submit(perform, self.engine, job)))
            if len(running) > 1:
                done, future = running.popleft()
                yield done, future.result()
        yield from ((tag, future.result()) for tag, future in running)

    def each(self, function: Callable[[], Result]) -> list[Result]:
        return [function()]

    def close(self) -> None:
        if self.worker:
            self.worker.shutdown(cancel_futures=True)
        del self.engine
        free_memory()


def free_memory() -> None:
    import torch

    gc.collect()
    torch.cuda.empty_cache()
