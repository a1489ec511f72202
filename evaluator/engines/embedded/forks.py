"""Where to copy a model's cache, so that requests share their contexts without attention over a tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from evaluator.engines.base import Ids, Request, shared_length

LEAST_SAVING = 24  # tokens. A fork that saves fewer costs more, in smaller batches, than it gains
PADDING = 0.05  # the most that a batch may have, as a share of its tokens


@dataclass
class Fork:
    """Tokens that are encoded once. Each of `forks` and `leaves` goes on from a copy of the cache after them."""

    tokens: Ids
    forks: list["Fork"] = field(default_factory=list)
    leaves: list[Request] = field(default_factory=list)


@dataclass
class Level:
    """Forks of equal length and depth. They make one batch without padding, which would spoil a recurrent state."""

    depth: int  # the number of tokens before the forks
    forks: list[tuple[int, Fork]]  # each with its parent's row in the level above

    @property
    def end(self) -> int:
        return self.depth + len(self.forks[0][1].tokens)

    def below(self) -> list["Level"]:
        by_length: dict[int, list[tuple[int, Fork]]] = {}
        for row, (_, fork) in enumerate(self.forks):
            for child in fork.forks:
                by_length.setdefault(len(child.tokens), []).append((row, child))
        return [Level(self.end, forks) for forks in by_length.values()]

    def leaf_batches(self, padding: float = PADDING) -> Iterator[tuple[int, list[tuple[int, Request]]]]:
        """Yield the leaves in groups of about equal length, each with the width to which its rows are padded."""
        leaves = [(row, leaf) for row, (_, fork) in enumerate(self.forks) for leaf in fork.leaves]
        batch: list[tuple[int, Request]] = []
        width = tokens = 0
        for row, leaf in sorted(leaves, key=lambda each: -len(each[1].tokens)):
            length = len(leaf.tokens) - 1 - self.end  # a request's last token is only a target
            if batch and width * (len(batch) + 1) > (1 + padding) * (tokens + length):
                yield width, batch
                batch, tokens = [], 0
            width = width if batch else length
            batch.append((row, leaf))
            tokens += length
        if batch:
            yield width, batch

    def cost(self) -> int:
        """Count the tokens that are encoded after this level's forks, padding included."""
        leaves = sum(width * len(batch) for width, batch in self.leaf_batches())
        return leaves + sum(len(level.forks) * (level.end - level.depth) + level.cost() for level in self.below())


def plan_forks(requests: Sequence[Request], root: Ids) -> Level:
    """Return the top level for requests that all begin with `root`. Only what precedes a span is ever shared."""
    top = Fork(root)
    pending = [(top, len(root), len(root), sorted(set(requests)))]
    while pending:
        parent, depth, agreed, group = pending.pop()  # the group's requests have their first `agreed` tokens in common
        parent.leaves += [request for request in group if request.start <= agreed]
        longer = [request for request in group if request.start > agreed]
        for _, alike in groupby(longer, partial(_token_at, agreed)):
            same = list(alike)
            if len(same) == 1:
                parent.leaves += same
                continue
            common = min(shared_length(same[0].tokens, same[-1].tokens, agreed), *(each.start for each in same))
            if (common - depth) * (len(same) - 1) >= LEAST_SAVING:
                parent.forks.append(Fork(same[0].tokens[depth:common]))
                pending.append((parent.forks[-1], common, common, same))
            else:
                pending.append((parent, depth, common, same))
    return Level(0, [(0, top)])


def _token_at(place: int, request: Request) -> int:
    return request.tokens[place]
