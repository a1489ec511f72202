"""Find the multipliers, then repair what they leave."""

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
    margins = margins.attainable(np.isfinite(scores.cells))
    if solver == "paper":
        rounds = lagrangian.constant(decode or scores.decode, margins, PAPER_STEPS[scores.single])
    else:
        rounds = lagrangian.adaptive(decode or scores.decode, margins, scores.scale())
    bound, least, kept = np.inf, (np.inf, np.inf), None
    for each in rounds:
        total = scores.total(each.labels)
        bound = min(bound, total + each.slack)
        rank = (margins.unmet(each.counts).sum(), -total) if decode else (0, total + each.slack)
        if kept is None or rank <= least or solver == "paper":
            least, kept = rank, each
    assert kept
    return Solution(kept.labels, kept.bonus, None if decode else bound)


def solve(scores: Scores, margins: Margins, solver: str, decode: lagrangian.Decode | None = None) -> Solution:
    """The paper's solver and a user's decoder get no repair."""
    relaxed = relax(scores, margins, solver, decode)
    if decode or solver == "paper":
        return relaxed
    attainable = margins.attainable(np.isfinite(scores.cells))
    found: list[Labels | None] = [relaxed.labels]
    if scores.single:
        found.append(branching.repair_single(scores, attainable, relaxed.labels, relaxed.bonus))
    else:
        found.append(repair_outputs(scores, attainable, relaxed.labels.group))
        found.append(branching.solve_multi(scores, attainable) if branching.is_small(scores) else None)

    def rank(labels: Labels) -> tuple[int, int, float]:
        counts = labels.counts(len(margins.trained))
        return margins.unmet(counts).sum(), (margins.required & ~counts.any(0)).sum(), -scores.total(labels)

    return Solution(min((labels for labels in found if labels is not None), key=rank), relaxed.bonus, relaxed.bound)
