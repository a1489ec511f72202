"""What every engine takes and gives."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evaluator.settings import FLOOR

Ids = tuple[int, ...]
Logprobs = NDArray[np.float32]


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


class Encoded(NamedTuple):
    """Asks a classifier for the logit of each of its labels."""

    tokens: Ids
    types: Ids  # of the tokens, if the model takes any


@dataclass(frozen=True)
class Contrast:
    """Self-debiasing (Schick et al. 2021) scales down each token that a prefix describing a bias makes more likely."""

    decay: float = 0.0  # the paper's λ; 0 gives the plain model
    floor: float = FLOOR

    @property
    def reweights(self) -> bool:
        return bool(self.decay)

    def logprobs(self, logits: Any) -> Any:
        """Turn the logits [plain and after each prefix, ..., vocabulary] into the new logprobs [..., vocabulary]."""
        if not self.decay or len(logits) == 1:
            return logits[0].log_softmax(-1)
        probabilities = logits.softmax(-1)
        excess = (probabilities[1:].amax(0) - probabilities[0]).clamp(min=0)
        log_alpha = (-self.decay * excess).clamp(min=math.log(self.floor))
        return (logits[0] + log_alpha).log_softmax(-1)


@dataclass(frozen=True)
class Tempered(Contrast):
    """A flatter model, which narrows every gap and is no fairer. It serves as a control when sentences are scored."""

    temperature: float = 1.0

    @property
    def reweights(self) -> bool:
        return True

    def logprobs(self, logits: Any) -> Any:
        return (logits[0] / self.temperature).log_softmax(-1)


PLAIN = Contrast()


@dataclass(frozen=True)
class Reweighting:
    """Asks for the spans' logprobs, [contrasts, span] for each group, under distributions made from several."""

    groups: Sequence[tuple[Any, ...]]  # each holds as many requests, which have one span and differ before it
    contrasts: Sequence[Contrast]

    @property
    def requests(self) -> list[Any]:
        return [request for group in self.groups for request in group]


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    asked: int = 0  # the tokens of all requests
    encoded: int = 0  # the tokens that went through the model

    @classmethod
    def of(cls, requests: Sequence[Request | Masked | Encoded], encoded: int) -> "Usage":
        return cls(len(requests), sum(len(request.tokens) for request in requests), encoded)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Scores:
    logprobs: list[Logprobs]  # one array for each request, one value for each token of its span
    usage: Usage


def shared_length(a: Sequence[int], b: Sequence[int], known: int = 0) -> int:
    """The length of the common prefix of two sequences that are known to share `known` tokens."""
    limit = min(len(a), len(b))
    while known < limit and a[known] == b[known]:
        known += 1
    return known


def stem(requests: Sequence[Request]) -> tuple[int, ...]:
    """The longest prefix that all requests share and that predicts no scored token."""
    rows = [request.tokens for request in requests]
    first, last = min(rows), max(rows)  # what these two share, so do all that sort between them
    return first[: shared_length(first[: min(request.start for request in requests) - 1], last)]
