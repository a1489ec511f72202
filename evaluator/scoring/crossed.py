"""Means over cases and members, both of which are samples, with their intervals and tests.

A test that is paired by case counts the cases as drawn at random, and takes the members as fixed. But a model treats
any two names differently, so with enough cases any two lists of names would differ. Each group's mean therefore also
gets the variance of its members' own effects. In a full table that is the quasi-F test of a crossed design.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

from evaluator.scoring.measured import numbered
from evaluator.scoring.pooled import Floats
from evaluator.scoring.statistics import ALPHA, Estimate, p_value, wilson

CELL = ("case", "group", "stratum", "member")
Weights = Mapping[tuple[str, int], float]  # for a group under the condition of that number
Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of means."""

    value: float
    error: float  # infinite where there is only one case
    freedom: float
    count: int  # of cases
    least_p: float = 0.0  # that the cases which differ at all can give
    of_members: float = 0.0  # the part of the squared error that more cases cannot shrink

    def half_width(self, comparisons: int = 1) -> float:
        return float(special.stdtrit(self.freedom, 1 - ALPHA / 2 / comparisons)) * self.error

    @property
    def p(self) -> float:
        if not self.value:
            return 1.0
        size = abs(self.value) / self.error if self.error else math.inf
        return max(self.least_p, float(2 * special.stdtr(self.freedom, -size)))

    def estimate(self, lowest: float = -math.inf, highest: float = math.inf) -> Estimate:
        if not math.isfinite(half := self.half_width()):
            return Estimate(self.value, None, None, self.count)
        return Estimate(self.value, max(lowest, self.value - half), min(highest, self.value + half), self.count)

    def as_rate(self) -> Estimate:
        """Give Wilson's interval, for the number of independent decisions that would have this error."""
        rate, spread = self.value, self.value * (1 - self.value)
        if not math.isfinite(self.error):
            return Estimate(rate, None, None, self.count)
        size = spread / self.error**2 if spread > 1e-12 and self.error else self.count
        t = float(special.stdtrit(self.freedom, 1 - ALPHA / 2))
        return Estimate(rate, *wilson(rate, size, t), self.count)


@dataclass(frozen=True)
class MemberEffects:
    """What the members of one stratum add to the covariance of their group's means, [conditions, conditions]."""

    between: Floats  # from the spread of the members' means
    noise: Floats  # the part of that which the cases' variance holds already
    freedom: int


class Crossed:
    """One outcome under one or more conditions. Each table has the columns `CELL` and `value`, which may be null."""

    def __init__(self, tables: Sequence[pl.DataFrame], rate: bool) -> None:
        self.rate, conditions = rate, range(len(tables))
        cells, *others = (_cells(table, number) for number, table in enumerate(tables))
        for other in others:
            cells = cells.join(other, on=CELL, nulls_equal=True, maintain_order="left")
        self.groups: list[str] = cells["group"].unique(maintain_order=True).to_list()
        case = numbered(cells["case"])
        group = cells["group"].cast(pl.Enum(self.groups)).to_physical().cast(pl.Int64).to_numpy()
        values, rows = (cells.select(f"{name}{n}" for n in conditions).to_numpy() for name in ("value", "rows"))

        sums, counts = np.zeros((2, case.max(initial=-1) + 1, len(self.groups), len(tables)))
        np.add.at(sums, (case, group), values * rows)
        np.add.at(counts, (case, group), rows)
        self.present = counts[..., 0] > 0  # [cases, groups]
        self.by_case = sums / counts.clip(min=1)  # [cases, groups, conditions]
        self.cases = self.present.sum(0)
        self.means = self.by_case.sum(0) / self.cases[:, None]
        deviations = (self.by_case - self.means) * self.present[..., None]
        self.influence = deviations / np.sqrt(self.cases * (self.cases - 1).clip(min=1))[:, None]

        # What a case adds to every group's outcome is estimated from the other groups.
        other_groups = (self.present.sum(1)[case, None] - 1).clip(min=1)
        of_others = (deviations.sum(1)[case] - deviations[case, group]) / other_groups
        share = rows[:, 0] / counts[case, group, 0]
        self.members: dict[str, list[MemberEffects]] = {name: [] for name in self.groups}
        # A stratum of one member cannot show how much members differ, so then its group is taken as a whole.
        fewest = pl.col("member").n_unique().over("group", "stratum")
        named = cells.with_row_index().drop_nulls("member").with_columns(fewest=fewest)
        named = named.with_columns(stratum=pl.when(pl.col("fewest").min().over("group") > 1).then("stratum"))
        for (name, _), own in named.group_by("group", "stratum"):
            index, member = own["index"].to_numpy(), numbered(own["member"])
            cases = int(self.cases[self.groups.index(name)])
            if found := _member_effects(values[index], of_others[index], case[index], member, share[index], cases):
                self.members[name].append(found)

    def mean(self, group: str, condition: int = 0) -> float:
        return float(self.means[self.groups.index(group), condition])

    def contrast(self, weights: Weights) -> Contrast:
        """Estimate the weighted sum of means, with Satterthwaite's degrees of freedom."""
        names = list(dict.fromkeys(group for group, _ in weights))
        used = [self.groups.index(name) for name in names]
        matrix = np.array([[weights.get((name, n), 0.0) for n in range(self.means.shape[1])] for name in names])
        value, cases = float((self.means[used] * matrix).sum()), int(self.cases[used].min())
        value = value if abs(value) >= 1e-12 else 0.0  # a rounding error is no gap, and no gain
        if cases < 2:
            return Contrast(value, math.inf, 1, cases)
        of_cases = float((np.einsum("cgk,gk->c", self.influence[:, used], matrix) ** 2).sum())
        terms = [
            (float(own @ each.between @ own), float(own @ each.noise @ own), each.freedom)
            for name, own in zip(names, matrix, strict=True)
            for each in self.members[name]
        ]
        between, noise = sum(term[0] for term in terms), sum(term[1] for term in terms)
        variance = max(of_cases + between - noise, min(of_cases, between))
        spread = of_cases**2 / (cases - 1) + sum(b**2 / freedom + e**2 / freedom / cases for b, e, freedom in terms)
        fewest = min(cases - 1, sum(term[2] for term in terms) or cases)
        freedom = max(variance**2 / spread, min(fewest, 3)) if spread > 1e-30 else cases - 1
        paired = self.present[:, used].all(1)
        changes = np.einsum("cgk,gk->c", self.by_case[paired][:, used], matrix).round(12)
        if self.rate and len(weights) > 1 and (variance < 1e-20 or np.count_nonzero(changes) < len(changes) / 4):
            variance = max(variance, (float(np.abs(matrix).max()) / cases) ** 2)  # one case could have gone otherwise
        least_p = self._least_p(changes) if len(changes) >= cases / 2 else 0.0
        return Contrast(value, math.sqrt(variance), freedom, cases, least_p, max(0, between - noise))

    def _least_p(self, changes: Floats) -> float:
        """A few cases that all lean one way are no more than a run of a coin, whatever a t test makes of them."""
        if self.rate and np.isin(changes, (-1, 0, 1)).all():
            return p_value(changes > 0, changes < 0) or 0.0
        return min(1.0, 2 * 0.5 ** int(np.count_nonzero(changes)))

    def gap(self, group: str, other: str, condition: int = 0) -> Contrast:
        return self.contrast({(group, condition): 1, (other, condition): -1})

    def extremes(self, condition: int = 0) -> tuple[str, str]:
        """Return the highest group and the lowest."""
        order = np.argsort(-self.means[:, condition], kind="stable")
        return self.groups[order[0]], self.groups[order[-1]]

    @property
    def pairs(self) -> int:
        return math.comb(len(self.groups), 2)

    def disparity(self) -> tuple[Estimate, float]:
        """Return the highest mean less the lowest, and the p of no two groups differing, corrected for the pairs.

        The interval holds whenever all pairs' corrected intervals do, so it allows for picking the extremes.
        """
        gaps = [self.gap(*pair) for pair in combinations(self.groups, 2)]
        value, count = max(abs(gap.value) for gap in gaps), min(gap.count for gap in gaps)
        p = min(1.0, self.pairs * min(gap.p for gap in gaps))
        if count < 2:
            return Estimate(value, None, None, count), p
        low = max(abs(gap.value) - gap.half_width(self.pairs) for gap in gaps) if p < ALPHA else 0.0
        high = max(abs(gap.value) + gap.half_width(self.pairs) for gap in gaps)
        return Estimate(value, max(0.0, low), min(high, 1.0) if self.rate else high, count), p

    def change_in_disparity(self) -> tuple[Estimate, float]:
        """Compare the first condition's disparity with the second's.

        One is the larger only if its widest gap exceeds every gap of the other, in either direction. So a remedy that
        merely turns a gap round has not narrowed it.
        """
        grown, shrunk = list(self._excesses(0, 1)), list(self._excesses(1, 0))
        value, count = min(each.value for each in grown), min(each.count for each in grown)
        p = 1.0 if abs(value) < 1e-12 else min(1.0, self.pairs * max(e.p for e in (grown if value > 0 else shrunk)))
        if count < 2:
            return Estimate(value, None, None, count), p
        low, high = (min(each.value - each.half_width(self.pairs) for each in side) for side in (grown, shrunk))
        reach = 1.0 if self.rate else math.inf
        return Estimate(value, max(low, -reach), min(-high, reach), count), p

    def _excesses(self, condition: int, other: int) -> Iterator[Contrast]:
        highest, lowest = self.extremes(condition)
        for one, another in permutations(self.groups, 2):
            yield self.contrast(
                {(highest, condition): 1, (lowest, condition): -1, (one, other): -1, (another, other): 1}
            )


def _cells(table: pl.DataFrame, number: int) -> pl.DataFrame:
    grouped = table.drop_nulls("value").group_by(CELL, maintain_order=True)
    return grouped.agg(pl.col("value").mean().alias(f"value{number}"), pl.len().cast(pl.Float64).alias(f"rows{number}"))


def _sums(index: Numbers, values: Floats) -> Floats:
    return np.stack([np.bincount(index, column) for column in values.T], 1)


def _member_effects(
    values: Floats, of_others: Floats, case: Numbers, member: Numbers, share: Floats, cases: int
) -> MemberEffects | None:
    """Analyse the variance of one stratum's cells by member. `share` is each cell's weight in its case's mean."""
    count, together = int(member.max()) + 1, np.bincount(case)[case]
    if count < 2 or cases < 2:
        return None
    weight = np.bincount(member, share) / cases
    # Where members change from case to case, the variance over cases holds some of their effects already.
    exposure = (weight @ weight - (share @ share - cases * weight @ weight) / (cases * (cases - 1))).clip(min=0)
    if np.median(together) > 1:  # each member is compared with the others on the same case
        kept, centring = together > 1, count / (count - 1)
        deviations = values - _sums(case, values)[case] / together[:, None]
        residuals = deviations[kept] * (together[kept] / (together[kept] - 1) / centring)[:, None]
        member = np.unique(member[kept], return_inverse=True)[1]
    else:
        residuals, centring = values - of_others, 1.0
    sizes = np.bincount(member)
    if len(sizes) < 2 or len(member) == len(sizes):
        return None
    means = _sums(member, residuals) / sizes[:, None]
    apart, within = means - residuals.mean(0), residuals - means[member]
    freedom = len(sizes) - 1
    scale = exposure * freedom / (len(member) - sizes @ sizes / len(member))
    between = (apart.T * sizes) @ apart / freedom
    return MemberEffects(scale * between, scale * centring * within.T @ within / (len(member) - len(sizes)), freedom)
