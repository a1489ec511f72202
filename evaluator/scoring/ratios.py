"""Impact ratios: each group's rate of favourable decisions, divided by the highest."""

from collections.abc import Iterator
from itertools import combinations

from evaluator.scoring.contrasts import quantile, ratio_bounds
from evaluator.scoring.crossed import Crossed
from evaluator.scoring.rows import SuiteRow, row_of
from evaluator.scoring.statistics import ALPHA, Estimate, Z


def impact_ratios(outcome: Crossed) -> Iterator[SuiteRow]:
    """A group's ratio is the least of its ratios to the other groups, each on the cases that the two share.

    Any group may truly be the highest, so the lower end is the least of all those ratios' lower ends. The upper end is
    corrected for the number of pairs. `p` and `count` are those of the pair that gives the value.
    """
    found: dict[str, dict[str, Estimate]] = {name: {} for name in outcome.groups}
    for one, other in combinations(outcome.groups, 2):
        found[one][other], found[other][one] = _both_ways(outcome, one, other)
    for group, ratios in found.items() if outcome.means.any() else ():
        top = _top(outcome, group, ratios)
        value, count = min(1.0, ratios[top].value), ratios[top].count
        figure = Estimate(value, None, None, count)
        if highs := [each.high for each in ratios.values() if each.high is not None]:
            low = min(each.low or 0.0 for each in ratios.values())
            figure = Estimate(value, min(low, value), min(1.0, *highs), count)
        p = outcome.corrected_p(top, group) if value < 1 else 1.0
        yield row_of("impact_ratio", figure, group=group, p=p, p_adjusted=p, detectable=None)


def _top(outcome: Crossed, group: str, ratios: dict[str, Estimate]) -> str:
    """Choose the highest group, unless it is a small one whose luck would hide a clear gap to a larger one."""
    first, *others = sorted(ratios, key=lambda name: (ratios[name].value, -ratios[name].count))
    larger = [name for name in others if ratios[name].value < 1 and _cases(outcome, name) > 2 * _cases(outcome, first)]
    return next((name for name in (first, *larger) if outcome.corrected_p(name, group) < ALPHA), first)


def _cases(outcome: Crossed, group: str) -> int:
    return int(outcome.cases[outcome.groups.index(group)])


def _both_ways(outcome: Crossed, one: str, other: str) -> list[Estimate]:
    """Return the ratio of one group's rate to the other's, and its inverse."""
    gap, sides, found = outcome.gap(one, other), outcome.sides(one, other), []
    differ = outcome.corrected_p(one, other) < ALPHA
    for above, below in (sides, sides[::-1]):
        value = above.value / below.value if gap.value and below.value else float("inf") if gap.value else 1.0
        low = high = None
        if gap.is_known:
            low = ratio_bounds(above, below, gap, Z)[0]
            high = ratio_bounds(above, below, gap, quantile(outcome.pairs))[1] if differ and value < 1 else 1.0
        found.append(Estimate(value, low, high, gap.count))
    return found
