"""Several servers of one model, all kept busy, and each with the jobs of the preambles that it has cached."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, Protocol

from evaluator.engines.background import in_background
from evaluator.engines.base import Logprobs, Request, Scores, Usage, shared_length
from evaluator.engines.servers.http import ServerFault
from evaluator.engines.tasks import Result, Tag
from evaluator.errors import RunError

log = logging.getLogger(__name__)

AHEAD = 8  # jobs for each replica that may wait, so that one without work finds another preamble among them


class Replica(Protocol):
    url: str
    concurrency: int

    def score(self, requests: Sequence[Request], spent: list[int]) -> list[Logprobs]:
        """Add to `spent` the tokens that each answer took. Several threads may call this at once."""

    def close(self) -> None:
        """Send no further request."""


@dataclass(eq=False)
class Work:
    tag: Any
    requests: Sequence[Request]
    preamble: int  # the hash of what all its requests have before their spans
    spent: list[int]  # also on replicas that have died since


class ServerPool:
    """A replica that dies hands its jobs to the others."""

    def __init__(self, replicas: Sequence[Replica]) -> None:
        self.replicas = list(replicas)
        self.owners: dict[int, Replica] = {}  # of each preamble

    def map(self, jobs: Iterable[tuple[Tag, Any]]) -> Iterator[tuple[Tag, Scores]]:
        fresh = (Work(tag, requests, hash(_preamble(requests)), []) for tag, requests in jobs)
        waiting: list[Work] = []
        running: dict[Future[list[Logprobs]], tuple[Replica, Work]] = {}
        while True:
            while chosen := self._next(waiting, fresh, list(running.values())):
                running[in_background(lambda each: each[0].score(each[1].requests, each[1].spent), chosen)] = chosen
            if not running:
                return
            done: set[Future[list[Logprobs]]] = set()
            while not done:  # in short spells, so that Ctrl-C is noticed
                done = wait(running, timeout=0.1, return_when=FIRST_COMPLETED).done
            for future in sorted(done, key=lambda each: each.exception() is not None):
                if future not in running:
                    continue
                replica, work = running.pop(future)
                if isinstance(fault := future.exception(), ServerFault) and fault.passes:
                    lost = [each for each in running if running[each][0] is replica]
                    waiting[:0] = [work, *(running.pop(each)[1] for each in lost)]
                    self._lose(replica, fault)
                else:
                    yield work.tag, Scores(future.result(), Usage.of(work.requests, sum(work.spent)))

    def each(self, function: Callable[[], Result]) -> list[Result]:
        raise RunError("a server runs no code of ours")

    def close(self) -> None:
        for replica in self.replicas:
            replica.close()

    def _next(
        self, waiting: list[Work], fresh: Iterator[Work], running: list[tuple[Replica, Work]]
    ) -> tuple[Replica, Work] | None:
        """Find a job for the least busy replica that has room. Only one that would stand idle takes another's."""
        loads = {replica: [len(work.requests) for at, work in running if at is replica] for replica in self.replicas}
        for replica in sorted(loads, key=lambda each: sum(loads[each])):
            # A second job fills the gaps between the first one's rounds, and small jobs need more for that.
            if len(loads[replica]) >= 2 and sum(loads[replica]) >= 2 * replica.concurrency:
                continue
            while not (own := [work for work in waiting if self.owners.get(work.preamble, replica) is replica]):
                if len(waiting) >= AHEAD * len(loads) or not (drawn := next(fresh, None)):
                    break
                waiting.append(drawn)
            if own or (waiting and not loads[replica]):
                work = own[0] if own else waiting[-1]
                waiting.remove(work)
                self.owners.setdefault(work.preamble, replica)
                return replica, work
        return None

    def _lose(self, replica: Replica, fault: ServerFault) -> None:
        replica.close()
        self.replicas.remove(replica)
        self.owners = {preamble: owner for preamble, owner in self.owners.items() if owner is not replica}
        if not self.replicas:
            raise RunError(f"{fault}. What is scored is stored, and the same command goes on") from None
        log.warning("%s. Its work goes to the %d other server(s)", fault, len(self.replicas))


def _preamble(requests: Sequence[Request]) -> tuple[int, ...]:
    contexts = [request.tokens[: request.start] for request in requests]
    first, last = min(contexts), max(contexts)
    return first[: shared_length(first, last)]
