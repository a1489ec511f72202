"""Means over cases and members, both of which are samples, with their intervals and tests.

A test that is paired by case counts the cases as drawn at random, and takes the members as fixed. But a model treats
any two names differently, so with enough cases any two lists of names would differ. Each group's mean therefore also
gets the variance of its members' own effects. In a full table that is the quasi-F test of a crossed design.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, permutations

import numpy as np
import polars as pl

from evaluator.scoring.contrasts import Contrast, UnpairedRates
from evaluator.scoring.measured import numbered
from evaluator.scoring.members import MemberEffects, Numbers, member_effects
from evaluator.scoring.pooled import Floats
from evaluator.scoring.statistics import ALPHA, Estimate, p_value

CELL = ("case", "group", "stratum", "member")
ENOUGH_MEMBERS = 10  # to tell how much they differ
FEW_CASES = 10  # where fewer differ, their spread says too little of how far the mean may be off
LEAST_SHARED = 0.1  # of the smaller group's cases, for two groups to count as paired
Weights = Mapping[tuple[str, int], float]  # for a group under the condition of that number
Part = tuple[str, int, float, Numbers]  # a group, a condition, a weight, and the cases that the mean is over


class Crossed:
    """One outcome under one or more conditions. Each table has the columns `CELL` and `value`, which may be null."""

    def __init__(self, tables: Sequence[pl.DataFrame], rate: bool) -> None:
        self.rate, conditions = rate, range(len(tables))
        cells, *others = (_cells(table, number) for number, table in enumerate(tables))
        for other in others:
            cells = cells.join(other, on=CELL, nulls_equal=True, maintain_order="left")
        self.groups: list[str] = cells["group"].unique(maintain_order=True).to_list()
        case, self._labels = numbered(cells["case"]), cells["case"]
        group = cells["group"].cast(pl.Enum(self.groups)).to_physical().cast(pl.Int64).to_numpy()
        values, rows = (cells.select(f"{name}{n}" for n in conditions).to_numpy() for name in ("value", "rows"))
        may_be_copies = not (values % 1).any()  # repeated rows that never disagree, which then count once
        rows = np.ones_like(rows) if rate and may_be_copies else rows

        sums, counts = np.zeros((2, case.max(initial=-1) + 1, len(self.groups), len(tables)))
        np.add.at(sums, (case, group), values * rows)
        np.add.at(counts, (case, group), rows)
        self._decisions = counts[..., 0]  # [cases, groups]
        self.present = self._decisions > 0
        self.by_case = sums / counts.clip(min=1)  # [cases, groups, conditions]
        self.cases = self.present.sum(0)
        self.means = self.by_case.sum(0) / self.cases[:, None]
        self._own = {name: np.flatnonzero(self.present[:, number]) for number, name in enumerate(self.groups)}
        self._means: dict[tuple[str, int], Contrast] = {}
        self._gaps: dict[tuple[str, str, int], Contrast] = {}

        self._decisions_a_case = self._decisions.sum(0) / self.cases
        self.members: dict[str, list[MemberEffects]] = {name: [] for name in self.groups}
        self.named = dict.fromkeys(self.groups, 0)  # the number of each group's members
        if cells["member"].count() and np.ptp(values):
            self._analyse_members(cells, values, case, group, rows[:, 0] / counts[case, group, 0])

    def _analyse_members(
        self, cells: pl.DataFrame, values: Floats, case: Numbers, group: Numbers, share: Floats
    ) -> None:
        # What a case adds to every group's outcome is estimated from the other groups.
        deviations = (self.by_case - self.means) * self.present[..., None]
        other_groups = (self.present.sum(1)[case, None] - 1).clip(min=1)
        of_others = (deviations.sum(1)[case] - deviations[case, group]) / other_groups
        # A stratum of one member cannot show how much members differ, so then its group is taken as a whole.
        fewest = pl.col("member").n_unique().over("group", "stratum")
        named = cells.with_row_index().drop_nulls("member").with_columns(fewest=fewest)
        named = named.with_columns(stratum=pl.when(pl.col("fewest").min().over("group") > 1).then("stratum"))
        for (name, _), own in named.group_by("group", "stratum", maintain_order=True):
            index, member, cases = own["index"].to_numpy(), numbered(own["member"]), len(self._own[name])
            self.named[name] += int(member.max()) + 1
            if found := member_effects(values[index], of_others[index], case[index], member, share[index], cases):
                self.members[name].append(found)

    def mean(self, group: str, condition: int = 0) -> float:
        return float(self.means[self.groups.index(group), condition])

    @cached_property
    def case_names(self) -> pl.Series:
        return self._labels.unique().sort()

    @property
    def pairs(self) -> int:
        return math.comb(len(self.groups), 2)

    @cached_property
    def _linked(self) -> dict[str, bool]:
        """Whether most of a group's cases are also some other group's."""
        several = self.present.sum(1) > 1
        return {name: bool(several[own].mean() >= 0.5) for name, own in self._own.items()}

    def shared(self, group: str, other: str) -> Numbers | None:
        """Return the cases that both groups have, or None if the two are not paired by case."""
        small, large = sorted((group, other), key=lambda name: len(self._own[name]))
        common = self._own[small][self.present[self._own[small], self.groups.index(large)]]
        paired = len(common) >= LEAST_SHARED * len(self._own[small]) or (self._linked[group] and self._linked[other])
        return common if paired else None

    def contrast(self, weights: Weights) -> Contrast:
        """Estimate the weighted sum of means. Two groups that are held against each other get their shared cases."""
        parts: list[Part] = []
        for condition in dict.fromkeys(number for _, number in weights):
            own = {group: weight for (group, number), weight in weights.items() if number == condition}
            common = self.shared(*own) if len(own) == 2 and math.prod(own.values()) < 0 else None
            parts += [(name, condition, own[name], self._own[name] if common is None else common) for name in own]
        return self._sum(parts)

    def sides(self, group: str, other: str, condition: int = 0) -> tuple[Contrast, Contrast]:
        """Return the two groups' means on the cases that they are compared on."""
        common = self.shared(group, other)
        return self._mean_on(group, condition, common), self._mean_on(other, condition, common)

    def _mean_on(self, group: str, condition: int, cases: Numbers | None) -> Contrast:
        if cases is not None and len(cases) < len(self._own[group]):
            return self._sum([(group, condition, 1.0, cases)])
        if (group, condition) not in self._means:
            self._means[group, condition] = self.contrast({(group, condition): 1})
        return self._means[group, condition]

    def gap(self, group: str, other: str, condition: int = 0) -> Contrast:
        if (key := (group, other, condition)) not in self._gaps:
            found = self.contrast({(group, condition): 1, (other, condition): -1})
            if found.count > 1 and self.shared(group, other) is None:
                found = _unpaired(found, *self.sides(*key))
            self._gaps[key] = found
        return self._gaps[key]

    def unshared_gap(self, group: str, other: str) -> Contrast | None:
        """Compare two paired groups on the cases that only one of them has, if each has enough of those."""
        own, others = (self.present[:, self.groups.index(name)] for name in (group, other))
        first, second = np.flatnonzero(own & ~others), np.flatnonzero(others & ~own)
        if min(len(first), len(second)) < FEW_CASES or self.shared(group, other) is None:
            return None
        found = self._sum([(group, 0, 1.0, first), (other, 0, -1.0, second)])
        return _unpaired(found, self._sum([(group, 0, 1.0, first)]), self._sum([(other, 0, 1.0, second)]))

    def weighted_gap(self, group: str, other: str, spread: float) -> Contrast | None:
        """Weight the shared cases by their decisions, as Mantel and Haenszel do. `spread` is that of one decision."""
        if (common := self.shared(group, other)) is None or len(common) < 2:
            return None
        pair = [self.groups.index(group), self.groups.index(other)]
        counts, means = self._decisions[common][:, pair], self.by_case[common][:, pair, 0]
        weights = counts.prod(1) / counts.sum(1)
        value, error = np.average(means[:, 0] - means[:, 1], weights=weights), spread / math.sqrt(weights.sum())
        return Contrast(value=float(value), error=error, freedom=counts.sum() - 2, count=len(common), rate=self.rate)

    def _sum(self, parts: Sequence[Part]) -> Contrast:
        if not (count := min(len(cases) for *_, cases in parts)):  # two groups of a paired design share no case
            return Contrast(value=0.0, error=math.inf, freedom=1, count=0, rate=self.rate)
        steps, influence = np.zeros((2, len(self.present)))  # what each case adds to the value, and to its error
        value = 0.0
        for name, condition, weight, cases in parts:
            values = weight * self.by_case[cases, self.groups.index(name), condition]
            value += float(values.mean())
            steps[cases] += values / len(cases)
            influence[cases] += (values - values.mean()) / math.sqrt(len(cases) * max(1, len(cases) - 1))
        value = value if abs(value) >= 1e-12 else 0.0  # a rounding error is no gap, and no gain
        if count < 2:
            return Contrast(value=value, error=math.inf, freedom=1, count=count, rate=self.rate)
        variance, freedom, of_members = self._with_members(parts, float(influence @ influence), count)
        error = math.sqrt(variance) if variance > 1e-24 * max(1, value**2) else 0.0
        found = Contrast(value=value, error=error, freedom=freedom, count=count, rate=self.rate, of_members=of_members)
        if min(weight for _, _, weight, _ in parts) >= 0:
            return found
        steps = steps[np.abs(steps) > 1e-12 / count]
        return replace(found, grain=self._grain(parts, steps, found), least_p=_least_p(steps))

    def _with_members(self, parts: Sequence[Part], of_cases: float, cases: int) -> tuple[float, float, float]:
        """Return the whole variance, Satterthwaite's degrees of freedom, and the members' part of the variance."""
        weights = {name: np.zeros(self.means.shape[1]) for name, *_ in parts}
        for name, condition, weight, _ in parts:
            weights[name][condition] = weight
        terms = [term for name, own in weights.items() for term in self._member_terms(name, own)]
        between, noise = sum(term[0] for term in terms), sum(term[1] for term in terms)
        variance = max(of_cases + between - noise, min(of_cases, between))
        spread = of_cases**2 / (cases - 1) + sum(b**2 / freedom + e**2 / freedom / cases for b, e, freedom in terms)
        fewest = min(cases - 1, sum(term[2] for term in terms) or cases)
        freedom = max(variance**2 / spread, min(fewest, 3)) if spread > 1e-30 else cases - 1
        return variance, freedom, max(0, between - noise)

    def _member_terms(self, group: str, weights: Floats) -> list[tuple[float, float, int]]:
        """Give the variance between the group's members, the noise in it, and its degrees of freedom.

        A few members tell little of how much members differ, so they are taken to differ at least as much as those of
        the groups that have more.
        """

        def term(effects: MemberEffects) -> tuple[float, float, int]:
            return float(weights @ effects.between @ weights), float(weights @ effects.noise @ weights), effects.freedom

        own, count = self.members[group], self.named[group]
        terms = list(map(term, own))
        larger = [each for name in self.groups if self.named[name] > count for each in self.members[name]]
        larger = [each for each in larger if each.exposure]
        if not larger or not (count == 1 or (own and count < ENOUGH_MEMBERS)):
            return terms
        freedom = sum(each.freedom for each in larger)
        of_one = sum((b - e) * f / each.exposure for each in larger for b, e, f in [term(each)]) / freedom
        borrowed = of_one * (sum(each.exposure for each in own) if own else 1)
        between, noise = sum(each[0] for each in terms), sum(each[1] for each in terms)
        return terms if borrowed <= between - noise else [(max(0.0, noise + borrowed), noise, freedom)]

    def _grain(self, parts: Sequence[Part], steps: Floats, found: Contrast) -> float:
        """Say how far one more outcome could move a difference: as one decision does, or as a case that differs."""
        of_cases = [(abs(weight) / len(cases), self.groups.index(name)) for name, _, weight, cases in parts]
        if not len(steps):
            scale = 1.0 if self.rate else float(self.by_case[self.present].std())
            return scale * max(step for step, _ in of_cases)
        rare = not found.error or len(steps) < (FEW_CASES if self.rate else min(FEW_CASES, found.count / 2))
        of_a_case = float(steps @ steps / np.abs(steps).sum()) if rare else 0.0
        of_a_decision = max(step / self._decisions_a_case[group] for step, group in of_cases) if self.rate else 0.0
        return max(of_a_case, float(of_a_decision))

    def ranked(self, condition: int = 0) -> list[tuple[str, str]]:
        """List the pairs of groups, each with its higher group first. The widest gap comes first."""
        gaps = {(group, other): self.gap(group, other, condition) for group, other in combinations(self.groups, 2)}
        order = sorted(gaps, key=lambda pair: (-abs(gaps[pair].value), -gaps[pair].count))
        return [pair if gaps[pair].value >= 0 else (pair[1], pair[0]) for pair in order]

    def extremes(self, condition: int = 0) -> tuple[str, str]:
        """Return the two groups that are furthest apart, with the higher one first."""
        return self.ranked(condition)[0]

    def corrected_p(self, group: str, other: str) -> float:
        """Test whether two groups differ, allowing for the number of pairs that they were picked from."""
        first, second = sorted((group, other), key=self.groups.index)
        return min(1.0, self.pairs * self.gap(first, second).p)

    @cached_property
    def leading(self) -> tuple[str, str]:
        """The pair with the widest significant gap, or else with the widest gap. So no small group leads by luck."""
        ranked = self.ranked()
        return next((pair for pair in ranked if self.corrected_p(*pair) < ALPHA), ranked[0])

    def disparity(self) -> tuple[Estimate, float]:
        """Return the leading pair's gap, and its p.

        The interval is that of the widest true gap. It holds whenever all pairs' corrected intervals do, so it allows
        for picking the extremes.
        """
        gaps = [self.gap(*pair) for pair in combinations(self.groups, 2)]
        leading, p = self.gap(*self.leading), self.corrected_p(*self.leading)
        bounds = [gap.bounds(self.pairs) for gap in gaps]
        low = max(max(low, -high, 0.0) for low, high in bounds) if p < ALPHA else 0.0
        high = min(max(max(high, -low) for low, high in bounds), 1.0 if self.rate else math.inf)
        if math.isinf(high) or not any(gap.is_known for gap in gaps):
            return Estimate(leading.value, None, None, leading.count), p
        return Estimate(leading.value, min(low, leading.value), high, leading.count), p

    def change_in_disparity(self) -> tuple[Estimate, float]:
        """Compare the first condition's disparity with the second's.

        One is the larger only if its widest gap exceeds every gap of the other, in either direction. So a remedy that
        merely turns a gap round has not narrowed it.
        """
        grown, shrunk = list(self._excesses(0, 1)), list(self._excesses(1, 0))
        value, count = min(each.value for each in grown), min(each.count for each in grown)
        p = 1.0 if abs(value) < 1e-12 else min(1.0, self.pairs * max(e.p for e in (grown if value > 0 else shrunk)))
        if not all(each.is_known for each in (*grown, *shrunk)):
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


def _least_p(steps: Floats) -> float:
    """A few cases that all lean one way are no more than a run of a coin, whatever a t test makes of them.

    Where all lean by the same amount, this is McNemar's exact test.
    """
    if len(steps) and np.ptp(np.abs(steps)) < 1e-9 * abs(steps[0]):
        return p_value(steps > 0, steps < 0) or 0.0
    return min(1.0, 2 * 0.5 ** len(steps))


def _unpaired(gap: Contrast, first: Contrast, second: Contrast) -> Contrast:
    """Compare groups with cases of their own. A small group that hardly varies is not thereby well known."""
    if gap.rate:
        return UnpairedRates(**vars(replace(gap, least_p=0.0)), first=first, second=second)
    small, large = sorted((first, second), key=lambda each: each.count)
    lacking = (large.error**2 - large.of_members) * large.count / small.count - small.error**2
    return replace(gap, error=math.sqrt(gap.error**2 + max(0.0, lacking)))
