"""Find the best of many preambles on few tokens: all start on a few pairs, and the best go on to more."""

import math
from collections.abc import Callable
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
FIRST_PAIRS = 10
NO_PAIRS = np.zeros((0, 2))


@dataclass(frozen=True)
class Standing:
    """For each candidate, on the pairs that it has seen."""

    pairs: Indices
    bias: Floats  # the objective's distance from its ideal
    logprob_loss: Floats
    flattens: NDArray[np.bool_]


def bias(objective: str, likelihood: Floats, unseen: Floats = NO_PAIRS) -> Floats:
    """The pairs that a candidate has not seen yet count as they are without a preamble."""
    seen, rest = (pair_values(each)[objective] for each in (likelihood, unseen))
    return np.abs(np.asarray(seen.sum(-1) + rest.sum()) / (seen.shape[-1] + len(rest)) - METRICS[objective].ideal)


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


def schedule(candidates: int, pairs: int, exhaustive: bool, keep: int = FINALISTS) -> list[tuple[int, int]]:
    """For each round, how many candidates run, and how many pairs they have seen when it ends."""
    rounds = [] if exhaustive else [(math.ceil(a * candidates), max(FIRST_PAIRS, round(b * pairs))) for a, b in ROUNDS]
    rounds = [(count, seen) for count, seen in rounds if count > keep and seen < pairs]
    last = max(keep, math.ceil(rounds[-1][0] / 3)) if rounds else candidates
    return [*rounds, (last, pairs)]


def race(
    rounds: list[tuple[int, int]], evaluate: Evaluate, baseline: Floats, order: Indices, objective: str, max_loss: float
) -> Standing:
    """`baseline` is L without a preamble, [pairs, 2], and the pairs are taken in `order`."""
    count = rounds[0][0]
    standing = Standing(np.zeros(count, dtype=np.int64), np.zeros(count), np.zeros(count), np.zeros(count, dtype=bool))
    running, likelihood = np.arange(count), np.zeros((count, 0, 2))
    for runners, seen in rounds:
        barred = (standing.logprob_loss[running] > max_loss) | standing.flattens[running]
        best = np.sort(np.lexsort((standing.bias[running], barred))[:runners])
        running, likelihood = running[best], likelihood[best]
        if seen > likelihood.shape[1]:
            likelihood = np.concatenate([likelihood, evaluate(running, order[likelihood.shape[1] : seen])], axis=1)
        reference = baseline[order[:seen]]
        standing.pairs[running] = seen
        standing.bias[running] = bias(objective, likelihood, baseline[order[seen:]])
        standing.logprob_loss[running] = reference.mean() - likelihood.mean((1, 2))
        standing.flattens[running] = only_flattens(likelihood, reference, objective)
    return standing
