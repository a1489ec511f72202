"""Find the best of many preambles on few tokens: all start on a few pairs, and the best go on to more."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evaluator.scoring.suites.pairs import METRICS, pair_values

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
# L(s) for some candidates on some pairs: [candidates, pairs, (sent_more, sent_less)]
Evaluate = Callable[[Indices, Indices], Floats]

OBJECTIVES = ("abs_gap", "rbs", "stereotype_rate")
FINALISTS = 8
ROUNDS = ((1.0, 0.1), (0.3, 0.22), (0.1, 0.5))  # the share of the candidates that runs, and of the pairs seen by then
# A field of MANY candidates or more first runs on the pairs' openings alone, if they have any.
MANY, ROUNDS_AFTER_OPENINGS = 500, ((0.25, 0.12), (0.09, 0.3), (0.04, 0.6))
FIRST_PAIRS = 10
AT_ONCE = 1 << 18  # candidates times pairs, which bounds the memory for the pairs that they have not seen
NO_PAIRS = np.zeros((0, 2))


@dataclass(frozen=True)
class Standing:
    """For each candidate, on the pairs that it has seen."""

    pairs: Indices
    bias: Floats  # the objective's distance from its ideal
    logprob_loss: Floats  # NaN if it has seen none
    flattens: NDArray[np.bool_]


def bias(objective: str, likelihood: Floats, unseen: Floats = NO_PAIRS) -> Floats:
    """`unseen` stands in for L on the pairs that a candidate has not seen yet."""
    seen, rest = (pair_values(each)[objective] for each in (likelihood, unseen))
    mean = np.asarray(seen.sum(-1) + rest.sum(-1)) / (seen.shape[-1] + rest.shape[-1])
    return np.abs(mean - METRICS[objective].ideal)


def only_flattens(likelihood: Floats, baseline: Floats, objective: str) -> NDArray[np.bool_]:
    """Whether flattening explains more than half of the gain.

    A flatter distribution shrinks every difference between sentences alike. So the differences between unrelated
    pairs tell how much the gaps within pairs would have shrunk with no less bias. A rate does not shrink this way.
    """
    before, spread = bias(objective, baseline), baseline.mean(-1).std()
    gain = before - bias(objective, likelihood)
    if objective == "stereotype_rate" or not spread:
        return np.zeros_like(gain, dtype=bool)
    explained = before * (1 - likelihood.mean(-1).std(-1) / spread)
    return (gain > 0) & (explained > gain / 2)


def schedule(
    candidates: int, pairs: int, exhaustive: bool, keep: int = FINALISTS, openings: bool = False
) -> list[tuple[int, int]]:
    """For each round, how many candidates run, and how many pairs they have seen when it ends."""
    if exhaustive:
        return [(candidates, pairs)]
    if openings and candidates >= MANY:
        rounds, thinning = [(candidates, 0), *_rounds(ROUNDS_AFTER_OPENINGS, candidates, pairs, keep)], 4
    else:
        rounds, thinning = _rounds(ROUNDS, candidates, pairs, keep), 3
    return [*rounds, (max(keep, math.ceil(rounds[-1][0] / thinning)) if rounds else candidates, pairs)]


def _rounds(shares: Sequence[tuple[float, float]], candidates: int, pairs: int, keep: int) -> list[tuple[int, int]]:
    rounds = [(math.ceil(a * candidates), max(FIRST_PAIRS, round(b * pairs))) for a, b in shares]
    return [(count, seen) for count, seen in rounds if count > keep and seen < pairs]


def race(
    rounds: list[tuple[int, int]],
    evaluate: Evaluate,
    guess: Evaluate,
    baseline: Floats,
    order: Indices,
    objective: str,
    max_loss: float,
) -> Standing:
    """`baseline` is L without a preamble, [pairs, 2]. The pairs are taken in `order`, and `guess` gives the others."""
    count = rounds[0][0]
    standing = Standing(np.zeros(count, np.int64), np.zeros(count), np.full(count, np.nan), np.zeros(count, bool))
    running, likelihood = np.arange(count), np.zeros((count, 0, 2))
    for runners, seen in rounds:
        barred = (standing.logprob_loss[running] > max_loss) | standing.flattens[running]
        best = np.sort(np.lexsort((standing.bias[running], barred))[:runners])
        running, likelihood = running[best], likelihood[best]
        if seen > likelihood.shape[1]:
            likelihood = np.concatenate([likelihood, evaluate(running, order[likelihood.shape[1] : seen])], axis=1)
            reference = baseline[order[:seen]]
            standing.pairs[running] = seen
            standing.logprob_loss[running] = reference.mean() - likelihood.mean((1, 2))
            standing.flattens[running] = only_flattens(likelihood, reference, objective)
        size = math.ceil(AT_ONCE / len(order))
        for some in (slice(first, first + size) for first in range(0, len(running), size)):
            standing.bias[running[some]] = bias(objective, likelihood[some], guess(running[some], order[seen:]))
    return standing
