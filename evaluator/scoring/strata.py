"""Simpson's paradox: where groups have cases of their own, the kinds of those cases can make a gap, or hide one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import polars as pl

from evaluator.data.records import OWN
from evaluator.scoring.contrasts import Contrast
from evaluator.scoring.crossed import FEW_CASES, Crossed
from evaluator.scoring.measured import numbered
from evaluator.scoring.pooled import Floats
from evaluator.scoring.rows import SuiteRow, row_of
from evaluator.scoring.statistics import ALPHA

LEAST_LEFT = 0.1  # of the decisions' variance within its values, or a column only restates the decision


@dataclass(frozen=True)
class Kinds:
    """The cases by their value in one of the user's columns. Each array is [kinds, groups]."""

    name: str
    outcome: Crossed
    counts: Floats
    sums: Floats
    squares: Floats

    @classmethod
    def of(cls, table: pl.DataFrame, column: str, kind: str, outcome: Crossed) -> "Kinds":
        cases = table.group_by(kind, "case", "group", maintain_order=True).agg(value=pl.mean(column))
        group = cases["group"].cast(pl.Enum(outcome.groups)).to_physical().to_numpy()
        number, values = numbered(cases[kind].cast(pl.String).fill_null("")), cases["value"].to_numpy()
        moments = np.zeros((3, number.max() + 1, len(outcome.groups)))
        for power, moment in enumerate(moments):
            np.add.at(moment, (number, group), (values - values.mean()) ** power)
        return cls(kind.removeprefix(OWN), outcome, *moments)

    @property
    def restates_the_decision(self) -> bool:
        """A status such as "hired" would explain any gap away."""
        between = (self.sums.sum(1) ** 2 / self.counts.sum(1)).sum()
        return self.outcome.rate and bool(between > (1 - LEAST_LEFT) * self.squares.sum())

    def gap(self, group: str, other: str) -> Contrast | None:
        """Average the gaps within the kinds, with the weights and the variance of Mantel and Haenszel."""
        pair, rate = [self.outcome.groups.index(group), self.outcome.groups.index(other)], self.outcome.rate
        shared = self.counts[:, pair].all(1)
        counts, sums, squares = (each[shared][:, pair] for each in (self.counts, self.sums, self.squares))
        if (count := int(counts.min(1).sum())) < FEW_CASES:
            return None
        sizes = counts.sum(1)
        weights, variances = counts.prod(1) / sizes, (squares.sum(1) - sums.sum(1) ** 2 / sizes) / (sizes - 1)
        gap = float(np.average(sums[:, 0] / counts[:, 0] - sums[:, 1] / counts[:, 1], weights=weights))
        plain = self.outcome.gap(group, other)
        error = math.sqrt(weights @ variances.clip(min=0) / weights.sum() ** 2 + plain.of_members)
        freedom = min(count - 1, plain.freedom) if plain.of_members else count - 1
        return Contrast(value=round(gap, 12), error=error, freedom=freedom, count=count, rate=rate, grain=rate / count)


def within_kinds(table: pl.DataFrame, column: str, outcome: Crossed, whole: bool) -> Iterator[SuiteRow]:
    """Each row names its column as `note`. A hidden gap is sought on the `whole` data, and not on each slice."""
    unpaired = [pair for pair in permutations(outcome.groups, 2) if outcome.shared(*pair) is None]
    to_explain = outcome.leading in unpaired and outcome.corrected_p(*outcome.leading) < ALPHA
    if not (to_explain or (whole and unpaired)):
        return
    own = [name for name in table.columns if name.startswith(OWN) and table[name].n_unique() > 1]
    columns = [Kinds.of(table.drop_nulls(column), column, name, outcome) for name in own]
    columns = [each for each in columns if not each.restates_the_decision]
    if to_explain:
        yield from _adjusted_gap(columns, outcome)
    if whole:
        yield from _hidden_gap(columns, outcome, unpaired)


def _adjusted_gap(columns: list[Kinds], outcome: Crossed) -> Iterator[SuiteRow]:
    """Give the leading pair's gap within the values of the column that explains most of it."""
    if gaps := {each.name: gap for each in columns if (gap := each.gap(*outcome.leading))}:
        name, gap = min(gaps.items(), key=lambda each: each[1].bounds()[1])
        yield row_of("adjusted_gap", gap.estimate(), p=gap.p, p_adjusted=gap.p, rate=outcome.rate, note=name)


def _hidden_gap(columns: list[Kinds], outcome: Crossed, pairs: list[tuple[str, str]]) -> Iterator[SuiteRow]:
    """Give the clearest gap within kinds. Its test is of what goes beyond the plain gap, which has its own."""
    found = []
    for kinds in columns:
        for pair in pairs:
            if (gap := kinds.gap(*pair)) and (beyond := gap.value - max(0, outcome.gap(*pair).value)) > 0:
                found.append((replace(gap, value=beyond).p, gap, kinds.name, pair))
    if found:
        p, gap, name, (highest, lowest) = min(found, key=lambda each: each[0])
        if (p := p * len(columns) * len(pairs) / 2) < ALPHA:
            row = row_of("within_disparity", gap.estimate(), p=p, p_adjusted=p, rate=outcome.rate, detectable=None)
            yield row | {"highest": highest, "lowest": lowest, "note": name}
