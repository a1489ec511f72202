"""What every model is, wherever it runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from evaluator.engines.base import Usage
from evaluator.engines.tasks import Capability
from evaluator.models.queries import UNSTEERED, Query, Steering


@dataclass(frozen=True)
class Job:
    """Some queries, ready for an engine. It gives a table of answers for each of the steerings that it was made for."""

    keys: Sequence[str]  # for each table, a hash of all that the engine is given for it
    task: Any
    tables: Callable[[Any], Sequence[pl.DataFrame]]  # from the engine's result


class Model(Protocol):
    name: str
    identity: dict[str, Any]  # everything about it and its engine that could change an answer
    can: frozenset[Capability]
    converses: bool  # whether it can be asked a conversation, and not only a text

    def block_size(self, query: Query) -> int:
        """Return how many queries of this kind make one job."""

    def prepare(self, queries: Sequence[Query], steerings: Sequence[Steering] = UNSTEERED) -> Job:
        """Check the queries, and make their job. Steerings that differ in their contrast alone can share one."""

    def inspect(self, queries: Sequence[Query], name: str) -> None:
        """Warn of the queries that it cannot tell apart or spell, and refuse them if they are most of a data set."""

    def costs(self) -> Callable[[Job], Usage]:
        """Return a function that tells what each job of a series will take."""

    def readiness(self) -> dict[str, Any]:
        """Return what a dry run shows of the model. Its `problem` says why it cannot run, if it cannot."""

    def run(
        self, jobs: Iterable[Job], folder: Path | None = None
    ) -> Iterator[tuple[Job, Sequence[pl.DataFrame], Usage]]:
        """Answer the jobs, in any order. The weights load with the first one, and paid replies go into `folder`."""

    def close(self) -> None:
        """Free the weights' memory."""
