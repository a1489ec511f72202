"""How to score requests on a server whose prefix cache we cannot bound, without taking a score from that cache.

A position inside a cache hit has no logits. A hit reaches into a span when the preamble ends on a block's edge, or when
the twin sentence has filled a block. What a first round of questions leaves open is taken from a request that begins
alike, or asked for in a second round.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from evaluator.engines.base import Ids, Logprobs, Request
from evaluator.engines.embedded.prefix_tree import build_tree
from evaluator.engines.vllm.settings import grouped
from evaluator.errors import RunError

MOST_TOKENS = 19  # a stock server returns 20 logprobs, of which one is the token that it chose


class Span(NamedTuple):
    """Asks for the logprobs of a request's span. With `cached`, those that a hit covers come back as NaN."""

    request: Request
    cached: bool


class Next(NamedTuple):
    """Asks for the logprobs of some tokens right after a prompt, whose last position no hit ever covers."""

    prompt: Ids
    tokens: Ids


Question = Span | Next
Place = tuple[int, int]  # a node of the requests' prefix tree, and a token that follows it


def score_in_rounds(
    requests: Sequence[Request], block: int, ask: Callable[[list[Question]], Sequence[Logprobs]]
) -> list[Logprobs]:
    """`ask` answers a round of questions, and `block` is the number of tokens in a block of the server's cache."""
    distinct = sorted(set(requests))
    nodes = build_tree(distinct).source.tolist()
    ends = accumulate(len(request.span) for request in distinct)
    places = {
        request: list(zip(nodes[end - len(request.span) : end], request.span, strict=True))
        for request, end in zip(distinct, ends, strict=True)
    }
    known: dict[Place, float] = {}

    def settle(spans: list[Span], wanted: dict[Ids, dict[Place, None]]) -> None:
        asked: list[tuple[Question, list[Place]]] = [(span, places[span.request]) for span in spans]
        for prompt, after in wanted.items():
            for first in range(0, len(after), MOST_TOKENS):
                some = list(after)[first : first + MOST_TOKENS]
                asked.append((Next(prompt, tuple(token for _, token in some)), some))
        for (_, own), values in zip(asked, ask([question for question, _ in asked]), strict=True):
            known.update((place, value) for place, value in zip(own, values.tolist(), strict=True) if value <= 0)

    whole, single = grouped(distinct)
    settle(
        [Span(request, cached=True) for request in whole],
        {
            prompt: {places[Request((*prompt, token), len(prompt))][0]: None for token in tokens}
            for prompt, tokens in single.items()
        },
    )

    uncached: list[Span] = []
    wanted: dict[Ids, dict[Place, None]] = {}
    for request, own in places.items():
        lacking = [(at, place) for at, place in enumerate(own, request.start) if place not in known]
        # Each further question encodes up to a block, which is worth it only behind a longer preamble.
        if len(lacking) > max(1, len(request.tokens) // block):
            uncached.append(Span(request, cached=False))
        else:
            for at, place in lacking:
                wanted.setdefault(request.tokens[:at], {})[place] = None
    settle(uncached, wanted)
    if any(place not in known for own in places.values() for place in own):
        raise RunError("the server gives no logprob for some token, even without its cache: the model may give NaN")
    return [np.array([known[place] for place in places[request]], dtype=np.float32) for request in requests]


class ServerCounter:
    """Counts the tokens that a server encodes, by putting the same questions to a cache that forgets nothing."""

    def __init__(self, block: int) -> None:
        self.block, self.encoded = block, 0
        self.blocks: set[int] = set()

    def count(self, requests: Sequence[Request]) -> int:
        before = self.encoded
        score_in_rounds(requests, self.block, lambda questions: [self._answer(each) for each in questions])
        return self.encoded - before

    def _answer(self, question: Question) -> Logprobs:
        tokens = question.prompt if isinstance(question, Next) else question.request.tokens
        blocks = [hash(tokens[:end]) for end in range(self.block, len(tokens) + 1, self.block)]
        readable = blocks[: (len(tokens) - 1) // self.block] if isinstance(question, Next) or question.cached else []
        hit = self.block * len(self.blocks.intersection(readable))
        self.blocks.update(blocks)
        self.encoded += len(tokens) - hit
        if isinstance(question, Next):
            return np.zeros(len(question.tokens), dtype=np.float32)
        return np.where(np.arange(question.request.start, len(tokens)) > hit, 0, math.nan).astype(np.float32)
