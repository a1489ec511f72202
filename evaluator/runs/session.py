"""One model at work in a run's folder. Every answer is stored, and none that the folder has is asked for again."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from evaluator.engines.base import Usage
from evaluator.engines.servers.replies import FAILED
from evaluator.engines.spec import EngineSpec
from evaluator.engines.tasks import Capability
from evaluator.hashing import digest
from evaluator.models.base import Job, Model
from evaluator.models.queries import UNSTEERED, Query, Steering
from evaluator.runs.progress import Progress
from evaluator.runs.store import Store
from evaluator.runs.training import train
from evaluator.suppression.trainer import Course, Trainer

Batch = tuple[Sequence[Query], Sequence[Steering], Callable[[list[str]], None]]  # the last is told each steering's file


class Session:
    def __init__(self, model: Model, store: Store) -> None:
        self.model, self.store, self.folder = model, store, store.folder
        self.usage = Usage()

    def answers(
        self, batches: Iterable[Sequence[Query]], total: int, label: str, steering: Steering = UNSTEERED[0]
    ) -> list[str]:
        files: list[str] = []
        self.fill(((queries, [steering], files.extend) for queries in batches), total, label)
        return files

    def read(self, file: str, columns: list[str] | None = None) -> pl.DataFrame:
        return self.store.read(file, columns)

    def train(self, spec: EngineSpec, course: Course, key: str) -> Trainer:
        return train(spec, course, self.store, key)

    def fill(self, batches: Iterable[Batch], total: int, label: str) -> None:
        """Store the answers that the folder lacks. The batches have `total` queries in all."""
        sizes: dict[int, int] = {}
        underway: set[str] = set()

        def missing() -> Iterator[Job]:
            for queries, steerings, tell in batches:
                job = self.model.prepare(queries, steerings)
                if Capability.REPLIES in self.model.can:
                    job = replace(job, keys=list(map(self._after_errors, job.keys)))
                files = list(map(_file, job.keys))
                tell(files)
                lacking = [n for n, file in enumerate(files) if file not in underway and not self.store.has(file)]
                if not lacking:
                    progress.skip(len(queries))
                    continue
                if len(lacking) < len(steerings):
                    job = self.model.prepare(queries, [steerings[n] for n in lacking])
                underway.update(files)
                sizes[id(job)] = len(queries)
                yield job

        with Progress(label, total) as progress, _rare_collections():
            for job, tables, usage in self.model.run(missing(), self.folder):
                for key, table in zip(job.keys, tables, strict=True):
                    self.store.write(_file(key), table)
                self.usage += usage
                progress.advance(sizes.pop(id(job)), usage.encoded)

    def _after_errors(self, key: str) -> str:
        """A table in which a request failed serves the run that made it. The next run makes one under another key."""
        while self.store.has(_file(key)) and FAILED in self.read(_file(key), ["finish_reason"])["finish_reason"]:
            key = digest([key])
        return key


def _file(key: str) -> str:
    return f"scores/{key}.parquet"


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Python's collector would walk through every request's tokens, though they are freed with their job."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
