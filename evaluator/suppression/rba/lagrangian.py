"""Lagrangian relaxation: add multipliers to the scores, decode each instance alone, and follow the violations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from evaluator.scoring.amplification import Labels
from evaluator.scoring.pooled import Floats
from evaluator.suppression.rba.margins import Margins
from evaluator.suppression.rba.structures import Scores

Decode = Callable[[Floats], Labels]
ROUNDS, PAPER_ROUNDS = 120, 100
GROW, SHRINK = 1.2, 0.5
FIRST_STEP, LARGEST_STEP = 0.1, 10.0  # in units of the scores' spread


@dataclass(frozen=True)
class Round:
    bonus: Floats  # [groups, outputs]: what the multipliers add to the scores
    labels: Labels
    counts: Floats
    offset: float

    def dual(self, scores: Scores, labels: Labels) -> float:
        """The Lagrangian. If the labels are the best under the bonus, no feasible predictions score more than this."""
        return scores.total(labels) + float((self.bonus * labels.counts(len(self.bonus))).sum()) + self.offset


def adaptive(decode: Decode, margins: Margins, scale: float) -> Iterator[Round]:
    """Each multiplier has its own step, which grows while its violation keeps its sign and halves when that turns.

    So neither the scale of the scores nor how often an output occurs matters, and a multiplier cannot keep swinging.
    """
    matrix, limits = margins.rows()
    multipliers, last = np.zeros_like(limits), np.zeros_like(limits)
    step = np.full_like(limits, FIRST_STEP * scale)
    for number in range(ROUNDS):
        found, excess = _round(decode, matrix, limits, multipliers)
        yield found
        direction = np.where((multipliers > 0) | (excess > 1e-9), np.sign(excess.round(9)), 0)
        if not direction.any():  # feasible, with no multiplier on a slack constraint: the optimum
            return
        step *= np.select([direction * last > 0, direction * last < 0], [GROW, SHRINK], 1.0)
        step = step.clip(max=LARGEST_STEP * scale / (1 + number) ** 0.5)
        multipliers = (multipliers + step * direction).clip(0)
        last = np.where(direction * last < 0, 0, direction)


def constant(decode: Decode, margins: Margins, step: float) -> Iterator[Round]:
    """The paper's schedule, with its two constraints an output."""
    matrix, limits = (part[:-1] for part in margins.rows())
    multipliers = np.zeros_like(limits)
    for _ in range(PAPER_ROUNDS):
        found, excess = _round(decode, matrix, limits, multipliers)
        yield found
        if (excess <= 0).all():
            return
        multipliers = (multipliers + step * excess).clip(0)


def _round(decode: Decode, matrix: Floats, limits: Floats, multipliers: Floats) -> tuple[Round, Floats]:
    bonus = -np.einsum("ko,kgo->go", multipliers, matrix)
    labels = decode(bonus)
    counts = labels.counts(len(bonus))
    excess = np.einsum("kgo,go->ko", matrix, counts) - limits
    return Round(bonus, labels, counts, float((multipliers * limits).sum())), excess
