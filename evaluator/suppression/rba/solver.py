"""Find the multipliers, then repair what they leave."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from evaluator.scoring.amplification import Labels
from evaluator.scoring.pooled import Floats
from evaluator.suppression.rba import branching, lagrangian
from evaluator.suppression.rba.margins import Margins
from evaluator.suppression.rba.repair import repair_outputs
from evaluator.suppression.rba.structures import Scores

SOLVERS = ("adaptive", "paper")
PAPER_STEPS = {True: 0.1, False: 0.05}  # for single and for multi


@dataclass(frozen=True)
class Solution:
    labels: Labels
    bonus: Floats
    bound: float | None  # no predictions that meet the constraints score more


def margins_for(trained: Floats, margin: float, plain: Labels) -> Margins:
    return Margins(trained, margin, plain.outputs.any(0) & ~np.isnan(trained[0]))


def relax(scores: Scores, margins: Margins, solver: str, decode: lagrangian.Decode | None = None) -> Solution:
    """The multipliers alone. A user's `decode` may know more than the scores, so it has no bound."""
    margins = margins.attainable(scores.possible)
    if solver == "paper":
        rounds = lagrangian.constant(decode or scores.decode, margins, PAPER_STEPS[scores.single])
        (kept,) = deque(rounds, maxlen=1)
    elif decode:
        rounds = lagrangian.adaptive(decode, margins, scores.scale())
        kept = min(rounds, key=lambda each: (margins.unmet(each.counts).sum(), -scores.total(each.labels)))
    else:
        dithered = scores.dithered()
        rounds = lagrangian.adaptive(dithered.decode, margins, scores.scale())
        kept = min(rounds, key=lambda each: each.dual(dithered, each.labels))
    return Solution(kept.labels, kept.bonus, None if decode else kept.dual(scores, scores.decode(kept.bonus)))


def solve(
    scores: Scores, margins: Margins, plain: Labels, solver: str, decode: lagrangian.Decode | None = None
) -> Solution:
    """The paper's solver and a user's decoder get no repair."""
    if not margins.unmet(plain.counts(len(margins.trained))).any():
        return Solution(plain, np.zeros_like(margins.trained), None if decode else scores.total(plain))
    relaxed = relax(scores, margins, solver, decode)
    if decode or solver == "paper":
        return relaxed
    attainable = margins.attainable(scores.possible)
    labels = relaxed.labels if scores.single else repair_outputs(scores, attainable, relaxed.labels.group)
    found = [plain, branching.repair_each(scores, attainable, labels, relaxed.bonus)]
    if branching.is_small(scores):
        found.append(branching.solve_whole(scores, attainable, labels))

    def rank(labels: Labels) -> tuple[int, int, float]:
        counts = labels.counts(len(margins.trained))
        return margins.unmet(counts).sum(), (margins.required & ~counts.any(0)).sum(), -scores.total(labels)

    return Solution(min(found, key=rank), relaxed.bonus, relaxed.bound)
