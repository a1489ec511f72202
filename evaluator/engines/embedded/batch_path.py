"""The paths that use the model's own attention and cache, and so suit architectures that the tree does not."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from evaluator.engines.base import Ids, Request, stem
from evaluator.engines.embedded.body import Body, Past
from evaluator.engines.embedded.chunks import CACHE_PER_CHUNK
from evaluator.engines.embedded.forks import Fork, Level, plan_forks
from evaluator.engines.embedded.path import Predictions, predicting
from evaluator.engines.embedded.prefix_tree import Indices
from evaluator.engines.embedded.traits import CACHE, PLAIN
from evaluator.engines.embedded.transfer import upload

Places = dict[Request, list[int]]  # where each of a request's copies has its first scored token


class CachePath:
    """Encodes each shared context once, and goes on from copies of its cache with rows that are padded on the right.

    The cache of the last job's stem is kept, so the preamble of N + 1 sentences extends that of N.
    Mamba-1 and Jamba go on one token at a time, because transformers ignores their state otherwise.
    """

    name = CACHE

    def __init__(self, body: Body) -> None:
        self.body, self.encoded = body, 0
        self.root: Ids = ()
        self.past: Past = {}

    def predictions(self, requests: Sequence[Request], chunk: int) -> Iterator[Predictions]:
        root = stem(requests)
        known = len(self.root) if root[: len(self.root)] == self.root else 0
        if known < len(root) or not known:
            past, self.root, self.past = self.past if known else {}, (), {}  # a failure below leaves nothing stale
            if root:
                self.past = self._extend([root[known:]], past)[1]
            self.root = root
        yield from self._after(plan_forks(requests, root), self.past, None, _places(requests), chunk)

    def _after(
        self, level: Level, past: Past, last: Tensor | None, places: Places, chunk: int, first: int = 0, stop: int = 1
    ) -> Iterator[Predictions]:
        """Go on from the forks `first` to `stop` of a level. `past` is their cache, and `last` their last states."""
        for width, leaves in level.leaf_batches():
            own = [(row - first, leaf) for row, leaf in leaves if first <= row < stop]
            for batch in _batches(own, width, level.end, chunk):
                rows, batched = [row for row, _ in batch], [leaf for _, leaf in batch]
                states = [] if last is None else [last[upload(np.array(rows), last.device)]]
                if width:
                    ids = [leaf.tokens[level.end : -1] for leaf in batched]
                    padded = [row + (row or (0,))[-1:] * (width - len(row)) for row in ids]
                    states.append(self._extend(padded, self.body.select_rows(past, rows))[0])
                yield _of_rows(torch.cat(states, 1), level.end - (last is not None), batched, places)
        for below in level.below():
            numbered: list[tuple[int, int, Fork]] = [
                (number, row - first, fork) for number, (row, fork) in enumerate(below.forks) if first <= row < stop
            ]
            for forks in _batches(numbered, below.end - below.depth, below.depth, chunk):
                before = self.body.select_rows(past, [row for _, row, _ in forks])
                hidden, after = self._extend([fork.tokens for _, _, fork in forks], before)
                yield from self._after(below, after, hidden[:, -1:], places, chunk, forks[0][0], forks[-1][0] + 1)

    def _extend(self, rows: Sequence[Ids], past: Past) -> tuple[Tensor, Past]:
        self.encoded += len(rows) * len(rows[0])
        states, past = self.body.extend(torch.tensor(rows), past)
        if not past:
            raise NotImplementedError("the model returns no cache that can be copied")
        return states, past


class PlainPath:
    """Shares nothing. Requests of equal length are batched, so each is encoded exactly as it would be alone."""

    name = PLAIN

    def __init__(self, body: Body) -> None:
        self.body, self.encoded = body, 0

    def predictions(self, requests: Sequence[Request], chunk: int) -> Iterator[Predictions]:
        places, by_length = _places(requests), defaultdict(list)
        for request in places:
            by_length[len(request.tokens) - 1].append(request)
        for length, group in by_length.items():
            for batch in _batches(group, length, 0, chunk):
                self.encoded += length * len(batch)
                states = self.body.alone(torch.tensor([request.tokens[:-1] for request in batch]))
                yield _of_rows(states, 0, batch, places)


def _batches(rows: list, width: int, cached: int, chunk: int) -> Iterator[list]:
    """Cut rows of `width` new tokens after `cached` ones into even batches that take about a chunk's memory."""
    if rows:
        most = max(1, int(chunk / max(1, width, cached / CACHE_PER_CHUNK)))
        size = math.ceil(len(rows) / math.ceil(len(rows) / most))
        yield from (rows[first : first + size] for first in range(0, len(rows), size))


def _places(requests: Sequence[Request]) -> Places:
    places: Places = {}
    place = 0
    for request in requests:
        places.setdefault(request, []).append(place)
        place += len(request.tokens) - request.start
    return places


def _of_rows(states: Tensor, depth: int, requests: Sequence[Request], places: Places) -> Predictions:
    """`states` has a row for each request, which begins at the request's token number `depth`."""
    rows: list[Indices] = []
    scored: list[Indices] = []
    for number, request in enumerate(requests):
        span = np.arange(len(request.tokens) - request.start)
        for place in places[request]:
            rows.append(number * states.shape[1] + request.start - 1 - depth + span)
            scored.append(place + span)
    return predicting(states.flatten(0, 1), np.concatenate(rows), np.concatenate(scored))
