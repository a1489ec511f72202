"""The first words that many pairs have in common, such as "He" against "She". They make a nearly free first round.

Much of what a preamble does to a pair's gap, it does at the word where the two sentences part. If that is their
first, the model predicts it from the preamble's last token, and no token of the pair needs to be encoded at all.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evaluator.engines.base import Request
from evaluator.models.queries import Likelihood

MOST = 6
LEAST_SHARE = 0.2  # of the pairs, which the openings must stand for


@dataclass(frozen=True)
class Openings:
    queries: list[Likelihood]  # each has two options, which end with the first word in which they differ
    option: NDArray[np.int64]  # [pairs, 2], the one that each sentence begins with, counting through all queries
    weight: NDArray[np.float64]  # [pairs, 2], one over the sentence's tokens, or 0 if it begins with none of them

    def effect(self, change: NDArray[np.float64], pairs: NDArray[np.int64]) -> NDArray[np.float64]:
        """From a change in the options' logprobs, [candidates, queries, 2], give that in L: [candidates, pairs, 2]."""
        return change.reshape(len(change), -1)[:, self.option[pairs]] * self.weight[pairs]


def shared_openings(
    pairs: Sequence[Likelihood], requests: Callable[[Sequence[Likelihood]], list[Request]]
) -> Openings | None:
    """Choose the openings that tell the most for their tokens, or none if they would stand for too few of the pairs."""
    cut = [pair._replace(options=_until_they_part(*pair.options)) for pair in pairs]
    wholes, parts = requests(pairs), requests(cut)
    lengths = np.array([len(request.span) for request in wholes]).reshape(-1, 2)
    tokens = np.array([len(request.tokens) for request in parts]).reshape(-1, 2).sum(1)
    alike = defaultdict(list)
    for number, pair in enumerate(cut):
        if all(_begins(wholes[2 * number + side], parts[2 * number + side]) for side in (0, 1)):
            alike[pair.prompt, *sorted(pair.options)].append(number)
    shared = [group for group in alike.values() if len(group) > 1]
    groups = sorted(shared, key=lambda group: -(1 / lengths[group]).sum() / tokens[group[0]])[:MOST]
    if sum(map(len, groups)) < LEAST_SHARE * len(pairs):
        return None
    queries = [cut[group[0]] for group in groups]
    option, weight = np.zeros_like(lengths), np.zeros(lengths.shape)
    for place, (query, group) in enumerate(zip(queries, groups, strict=True)):
        option[group] = [[2 * place + query.options.index(text) for text in cut[number].options] for number in group]
        weight[group] = 1 / lengths[group]
    return Openings(queries, option, weight)


def _until_they_part(*sentences: str) -> tuple[str, ...]:
    one, other = (sentence.split(" ") for sentence in sentences)
    stop = next((n for n, (a, b) in enumerate(zip(one, other, strict=False), 1) if a != b), None)
    return " ".join(one[:stop]), " ".join(other[:stop])


def _begins(whole: Request, part: Request) -> bool:
    """A protocol may leave an opening no token to score, and a tokenizer may join its last word to the next."""
    return bool(part.span) and part == (whole.tokens[: len(part.tokens)], whole.start)
