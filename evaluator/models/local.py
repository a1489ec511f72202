"""One model at work on a run's jobs."""

from __future__ import annotations

import gc
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl
import polars.selectors as cs

from evaluator.data.records import Item
from evaluator.engines.base import Job, Pool, Tag, Usage
from evaluator.engines.checkpoint import resolve
from evaluator.engines.launcher import ANY_ENGINE, Launcher, Needs
from evaluator.errors import InputError, RunError, one_line
from evaluator.models.spans import Spans
from evaluator.runs.progress import progress
from evaluator.runs.store import Store, digest

if TYPE_CHECKING:
    from evaluator.engines.preflight import Preflight, TokenCounter

log = logging.getLogger(__name__)


Element = TypeVar("Element")


@dataclass(frozen=True)
class Part:
    """One job, whose result gives a table with a row for each item for each of its files."""

    files: Sequence[str]
    items: Sequence[Item]
    job: Callable[[], Job]
    tables: Callable[[Any], Iterable[pl.DataFrame]]


def blocks(whole: Sequence[Element], size: int) -> list[Sequence[Element]]:
    return [whole[first : first + size] for first in range(0, len(whole), size)]


class Worker:
    """Reads the model's config and tokenizer at once. Its weights load when there is something to do."""

    def __init__(self, model: str, launcher: Launcher, needs: Needs = ANY_ENGINE) -> None:
        checkpoint = resolve(model, launcher.options.trust_remote_code)
        self.name, self.launcher, self.needs = model, launcher, needs
        self.spec = launcher.choose(checkpoint, needs)
        self.spans = Spans(checkpoint.load_tokenizer())
        self.identity = self.spec.identity()
        self.usage = Usage()

    @cached_property
    def preflight(self) -> Preflight:
        from evaluator.engines.preflight import preflight

        return preflight(self.spec, self.launcher.memory)

    def require_loadable(self) -> None:
        if self.preflight.problem:
            raise RunError(self.preflight.problem)

    def counter(self) -> TokenCounter:
        from evaluator.engines.preflight import TokenCounter

        return TokenCounter(self.spec, self.preflight.sharing)

    @cached_property
    def pool(self) -> Pool:
        spec = self.spec
        self.require_loadable()
        split = f", split by {spec.split} over {spec.tp}" if spec.split else ""
        reason = f"; not on vLLM, as {spec.reason}" if spec.reason else ""
        log.info(
            "%s: loading on the %s engine (%s, %s%s)%s", self.name, spec.kind, spec.device, spec.dtype, split, reason
        )
        return self.launcher.start(self.spec)

    def close(self) -> None:
        if pool := self.__dict__.pop("pool", None):
            pool.close()

    def perform(self, jobs: Iterable[tuple[Tag, float, Job]], total: float, label: str) -> Iterator[tuple[Tag, Any]]:
        """Each job's tag and result, as they finish. A job comes with its share of `total`, for the time left."""
        if not total:
            return
        finished = self.pool.map(((tag, share), job) for tag, share, job in jobs)
        with progress(label, total) as advance, _rare_collections():
            for (tag, share), result in finished:
                yield tag, result
                self.usage += result.usage
                advance(share, result.usage.encoded)

    def file_for(self, *key: object) -> str:
        """The name of a file of scores. `key` is all that they depend on, besides the model and its engine."""
        return f"scores/{digest([self.identity, *key])}.parquet"

    def fill(self, parts: Sequence[Part], store: Store, label: str) -> None:
        """Do the parts whose files the folder lacks."""
        distinct = {tuple(part.files): part for part in parts}.values()
        missing = [part for part in distinct if not all(map(store.has, part.files))]
        jobs = ((part, float(len(part.items)), part.job()) for part in missing)
        for part, result in self.perform(jobs, sum(len(part.items) for part in missing), label):
            for file, table in zip(part.files, part.tables(result), strict=True):
                for column in table.select(cs.float()):
                    if len(spoilt := (~column.is_finite()).arg_true()):
                        where = part.items[spoilt[0]].where
                        raise RunError(f"{where}: the model gave {column[spoilt[0]]}; try --dtype float32")
                store.write(file, table.select(pl.int_range(pl.len(), dtype=pl.Int32).alias("item"), pl.all()))

    def planned(self, method: str, requests: int, asked: int, encoded: int) -> dict[str, object]:
        """A row of a dry run."""
        labels = {"model": self.name, "engine": self.spec.kind, "method": method}
        return labels | {"requests": requests, "tokens": asked, "tree_tokens": encoded} | self.checked()

    def checked(self) -> dict[str, object]:
        """Return what a dry run shows of the model."""
        spec = self.spec
        return {"devices": spec.tp, "split": spec.split, "reason": spec.reason or None, **asdict(self.preflight)}

    def require_room(self, where: str, what: str, length: int) -> None:
        if self.spec.context and length > self.spec.context:
            raise InputError(f"{where}: {what} make {length:,} tokens, but {self.name} takes {self.spec.context:,}")


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Python's collector would walk through every request's tokens, though they are freed with their job."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class _Named(RunError):
    """Its message names the model."""


@contextmanager
def failing_as(model: str) -> Iterator[None]:
    """A model can fail in any way that its libraries can. This names it, in one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, _Named):  # a judge's failure, within the work of the model that it judges
            raise
        log.debug("%s failed", model, exc_info=True)
        raise _Named(f"{model} failed: {one_line(error)}") from error
