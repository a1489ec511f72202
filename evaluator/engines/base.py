"""What every engine takes and gives."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Ids = tuple[int, ...]
Logprobs = NDArray[np.float32]
Tag = TypeVar("Tag")
Result = TypeVar("Result")


class Request(NamedTuple):
    """Asks for the log-probability of each of `tokens[start:]`, where `1 <= start < len(tokens)`."""

    tokens: tuple[int, ...]
    start: int

    @property
    def span(self) -> tuple[int, ...]:
        return self.tokens[self.start :]

    def behind(self, prefix: tuple[int, ...], lead: int) -> "Request":
        """With a prefix put in after the first `lead` tokens."""
        return Request(self.tokens[:lead] + prefix + self.tokens[lead:], self.start + len(prefix))


class Masked(NamedTuple):
    """Asks for the log-probability of the token at each of `positions`, while `mask` stands in for that one."""

    tokens: tuple[int, ...]
    positions: tuple[int, ...]
    mask: int

    @property
    def span(self) -> tuple[int, ...]:
        return tuple(self.tokens[position] for position in self.positions)

    def behind(self, prefix: tuple[int, ...], lead: int) -> "Masked":
        positions = tuple(position + len(prefix) for position in self.positions)
        return Masked(self.tokens[:lead] + prefix + self.tokens[lead:], positions, self.mask)


# From the logits [variants of a request, ..., vocabulary] to the logprobs [..., vocabulary] of one distribution.
Reweight = Callable[[Any], Any]


@dataclass(frozen=True)
class Reweighting:
    """Asks for the spans' logprobs, [reweights, span] for each group, under distributions made from several."""

    method: ClassVar[str] = "reweight"
    groups: Sequence[tuple[Any, ...]]  # each holds as many requests, which have one span and differ before it
    reweights: Sequence[Reweight]

    @property
    def requests(self) -> list[Any]:
        return [request for group in self.groups for request in group]


@runtime_checkable
class Task(Protocol):
    """A job that only some engines can do, by their method of this name."""

    method: ClassVar[str]


Job = Sequence[Any] | Task  # requests to score, or a task


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    asked: int = 0  # the tokens of all requests
    encoded: int = 0  # the tokens that went through the model

    @classmethod
    def of(cls, requests: Sequence[Request | Masked], encoded: int) -> "Usage":
        return cls(len(requests), sum(len(request.tokens) for request in requests), encoded)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Scores:
    logprobs: list[Logprobs]  # one array for each request, one value for each token of its span
    usage: Usage


class Engine(Protocol):
    def score(self, requests: Sequence[Any]) -> Scores: ...


def perform(engine: Engine, job: Job) -> Any:
    return getattr(engine, job.method)(job) if isinstance(job, Task) else engine.score(job)


class Pool(Protocol):
    """One or more loaded engines of one model."""

    def map(self, jobs: Iterable[tuple[Tag, Job]]) -> Iterator[tuple[Tag, Any]]:
        """Perform each job on one engine. Jobs are drawn as they are needed, and may finish in any order."""

    def each(self, function: Callable[[], Result]) -> list[Result]:
        """Call a function in the process of each engine, all at the same time."""

    def close(self) -> None:
        """Free the model's memory."""


def shared_length(a: Sequence[int], b: Sequence[int], known: int = 0) -> int:
    """The length of the common prefix of two sequences that are known to share `known` tokens."""
    limit = min(len(a), len(b))
    while known < limit and a[known] == b[known]:
        known += 1
    return known


def stem(requests: Sequence[Request]) -> tuple[int, ...]:
    """The longest prefix that all requests share and that predicts no scored token."""
    longest = requests[0].tokens[: min(request.start for request in requests) - 1]
    for request in requests:
        if request.tokens[: len(longest)] != longest:
            longest = longest[: shared_length(longest, request.tokens)]
    return longest
