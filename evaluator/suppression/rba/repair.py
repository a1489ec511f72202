"""The exact repair for `multi`: with the instances' groups fixed, each output is a problem of its own."""

import numpy as np
from numpy.typing import NDArray

from evaluator.scoring.amplification import Labels
from evaluator.scoring.pooled import Floats
from evaluator.suppression.rba.margins import Margins
from evaluator.suppression.rba.structures import Scores


def repair_outputs(scores: Scores, margins: Margins, group: NDArray[np.int64]) -> Labels:
    """The best predictions for these groups. An output that they make impossible is left as the model has it."""
    cells = np.ascontiguousarray(scores.cells[np.arange(len(group)), group].T)
    plain = Labels(group, (cells > 0).T)
    outputs = plain.outputs.copy()
    for output in np.flatnonzero(margins.unmet(plain.counts(len(margins.trained)))):
        if (chosen := _best_set(cells[output], group, margins, int(output))) is not None:
            outputs[:, output] = False
            outputs[chosen, output] = True
    return Labels(group, outputs)


def _best_set(score: Floats, group: NDArray[np.int64], margins: Margins, output: int) -> NDArray | None:
    """Of each group, some number of its best instances. Every total is tried that could still beat the best so far."""
    order = np.argsort(-score)[: np.isfinite(score).sum()]
    if np.isnan(margins.trained[0, output]):
        return order[:1]
    member = group[order] == np.arange(len(margins.trained))[:, None]  # [groups, ranks]
    among = np.pad(member.cumsum(1), ((0, 0), (1, 0)))  # how many of a group are among the r best of all
    sums = [np.concatenate([[0], score[order[own]].cumsum()]) for own in member]
    ceiling = score[order].cumsum()  # the most that each total can score
    best, counts = (-np.inf, None) if margins.required[output] else (0.0, np.zeros(len(member), np.int64))
    first, last = 1, min(len(order), 2 * int((score > 0).sum()) + 32)
    while first <= last and ceiling[first - 1 :].max() > best:
        totals = np.arange(first, last + 1)
        least, most, possible = margins.ranges(output, totals, among[:, -1])
        if possible.any():
            taken = _greedy(among, totals[possible], least[:, possible], most[:, possible])
            values = np.sum([own[number] for own, number in zip(sums, taken, strict=True)], 0)
            if values.max() > best:
                best, counts = values.max(), taken[:, values.argmax()]
        first, last = last + 1, min(len(order), 2 * last)
    return None if counts is None else np.concatenate([order[own][:n] for own, n in zip(member, counts, strict=True)])


def _greedy(among: NDArray, totals: NDArray, least: NDArray, most: NDArray) -> NDArray:
    """[groups, totals]: go down the ranking, within each group's bounds, until the total is reached. By bisection."""
    low, high = np.zeros_like(totals), np.full_like(totals, among.shape[1] - 1)
    while (low < high).any():
        middle = (low + high) // 2
        enough = among[:, middle].clip(least, most).sum(0) >= totals
        low, high = np.where(enough, low, middle + 1), np.where(enough, middle, high)
    return among[:, low].clip(least, most)
