"""How an audit's figures differ between two conditions, or two runs, on the same cases."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from evaluator.scoring.crossed import CELL, Crossed
from evaluator.scoring.disparities import MATTERS, RIGHT, Decided, crossed, over_cases, overall
from evaluator.scoring.ratios import impact_ratios
from evaluator.scoring.rows import SuiteRow, row_of
from evaluator.scoring.statistics import ALPHA

LOST_ALPHA = 0.005  # at which a group counts as lacking more rows than the others


def by_slice(decided: Decided, baseline: Decided | None) -> dict[str, list[SuiteRow]]:
    """Return each slice's rows of drift and of differences from the baseline."""
    if not baseline or baseline.outcome != decided.outcome:
        return {}
    return {
        name: [*drift_rows(table, baseline.slices[name]), *_changes(decided, table, baseline.slices[name])]
        for name, table in decided.slices.items()
        if name in baseline.slices and table["group"].n_unique() > 1
    }


def shifts(decided: Decided, baseline: Decided) -> Iterator[SuiteRow]:
    """Say how much worse each disparity, the accuracy and the flips are than the baseline's."""
    for name, table in decided.slices.items() if decided.outcome == baseline.outcome else ():
        before = baseline.slices.get(name, table.clear())
        doubt = _unmatched(table, before, decided.outcome)
        for metric, (value, rate) in decided.compared().items():
            if len((both := crossed(value, rate, table, before)).groups) > 1:
                is_bad = metric == "unanswered_disparity" or (decided.harmful and not rate)
                found = _widening(both, higher_is_better=not is_bad)
                same = SuiteRow(at_most=0.0) if _alike(value, table, before) else SuiteRow()
                own = doubt or (_fallen_ratio(both, table, before) if metric == "disparity" and rate else None)
                yield row_of(metric, both.disparity()[0], slice=name, rate=rate, doubt=own) | found | same
        yield from _step_back("accuracy", name, RIGHT, -1, table, before)
        yield from _step_back("flip_rate", name, pl.col("value"), 1, _flips(table), _flips(before))


def _unmatched(table: pl.DataFrame, before: pl.DataFrame, column: str) -> str | None:
    """A change rests on the answers that both conditions have. Say so where those cannot stand for a group.

    That is where they are under half of the group's answers, or where the group lacks more rows than others do.
    """
    now, then = (
        each.group_by(CELL, maintain_order=True).agg(answered=pl.col(column).count() > 0) for each in (table, before)
    )
    cells = now.join(then, on=CELL, how="full", nulls_equal=True, coalesce=True, maintain_order="left_right")
    sides = pl.col("answered"), pl.col("answered_right")
    both, either = (test(*(side.fill_null(False) for side in sides)) for test in (pl.all_horizontal, pl.any_horizontal))
    absent = sides[0].is_null() | sides[1].is_null()
    groups = cells.group_by("group").agg(both=both.sum(), either=either.sum()).sort("group")
    lacking = groups.filter(2 * pl.col("both") < pl.col("either"))
    if lacking.is_empty() and groups.height > 1 and cells.select(absent.any()).item():
        lost = crossed(absent, True, cells)
        lacking = groups.filter(group=lost.leading[0]) if lost.corrected_p(*lost.leading) < LOST_ALPHA else lacking
    if lacking.is_empty():
        return None
    group, shared, total = lacking.row(0)
    return f"only {shared:,} of the {total:,} answers about {group} can be matched with the baseline by case and member"


def _fallen_ratio(both: Crossed, *tables: pl.DataFrame) -> str | None:
    """Where all rates fall, a gap of the same size is a far lower ratio. Say so if its two intervals lie apart."""
    if both.means[:, 0].max() >= both.means[:, 1].max():
        return None
    now, then = (
        {row["group"]: row for row in impact_ratios(crossed(pl.col("decision"), True, each))} for each in tables
    )
    for group in (name for name in now if name in then):
        high, low = now[group]["high"], then[group]["low"]
        if high is not None and low is not None and high < low - MATTERS:
            return (
                f"the impact ratio of {group} has fallen from {then[group]['value']:.2f} to {now[group]['value']:.2f}"
            )
    return None


def _step_back(metric: str, name: str, value: pl.Expr, worse: int, *tables: pl.DataFrame) -> Iterator[SuiteRow]:
    """Test the change in a rate over all groups. `worse` is the sign of a change for the worse."""
    if (both := crossed(value, True, *tables)).groups:
        step, now = overall(both, worse, -worse), overall(both, 1).as_rate()
        found = SuiteRow(bound=now.value - worse * step.value, excess=step.value, p=step.p if now.count > 1 else None)
        yield row_of(metric, now, slice=name, at_most=0.0 if _alike(value, *tables) else step.estimate().high) | found


def _flips(table: pl.DataFrame) -> pl.DataFrame:
    """Give each case the share of the pairs from two groups that get different decisions, as `value`."""
    cells = table.drop_nulls("decision").group_by("variant", "case", "group", "member").agg(pl.col("decision").mean())
    groups = cells.group_by("variant", "case", "group").agg(yes=pl.sum("decision"), no=(1 - pl.col("decision")).sum())
    yes, no = pl.col("yes"), pl.col("no")
    pairs = ((yes + no).sum() ** 2 - ((yes + no) ** 2).sum()) / 2
    cases = groups.group_by("variant", "case").agg(value=(yes.sum() * no.sum() - (yes * no).sum()) / pairs)
    nobody = {"group": pl.lit(""), "stratum": pl.lit(""), "member": pl.lit(None, pl.String)}
    return cases.filter(pl.col("value").is_finite()).sort("case", "variant").with_columns(**nobody)


def _alike(value: pl.Expr, *tables: pl.DataFrame) -> bool:
    one, other = (table.select(*CELL, value=value).sort(pl.all()) for table in tables)
    return one.equals(other)


@dataclass(frozen=True)
class Setback:
    """How far a group has fallen behind the one that now leads, beyond any gap that it had in the baseline."""

    group: str
    leader: str
    now: float
    before: float
    at_most: float  # the upper end of the interval of `excess`
    p: float

    @property
    def excess(self) -> float:
        return self.now - self.before


def _widening(both: Crossed, higher_is_better: bool) -> SuiteRow:
    """Test each group's own change. The range between the extremes alone would hide it behind any noisy group.

    The range decides where it is clearly narrower, as a remedy need not bring all groups up by the same amount.
    """
    (change, p), now = both.change_in_disparity(), both.disparity()[0]
    setbacks = _setbacks(both, 1 if higher_is_better else -1)
    at_most = max((each.at_most for each in setbacks), default=math.inf)
    found = SuiteRow(bound=now.value - change.value, excess=change.value, p=p if both.cases.max() > 1 else None)
    found["at_most"] = at_most if math.isfinite(at_most) else None
    worst = min(setbacks, key=lambda each: each.p, default=None)
    if worst and worst.p < (ALPHA if change.value < 0 else p) and not (change.value < 0 and p < ALPHA):
        scale, style = (100, "{:.1f} points") if both.rate else (1, "{:.3g}")
        gap, growth = (style.format(scale * each) for each in (worst.now, worst.excess))
        note = f"the gap between {worst.group} and {worst.leader} has grown by {growth}, to {gap}"
        found |= SuiteRow(excess=worst.excess, p=worst.p, group=worst.group, note=note)
    return found


def _setbacks(both: Crossed, sign: int) -> list[Setback]:
    """A group is held against those that have at least half as many cases, so a tiny one blurs no other's test.

    A setback counts if the group or its leader has moved against the mean of the rest. That test is the sharper one,
    and so it bears the correction for the number of groups. The gap must also have grown, by a one-sided test.
    """
    cases = dict(zip(both.groups, both.cases, strict=True))
    peers = {group: [each for each in cases if each != group and 2 * cases[each] >= cases[group]] for group in cases}
    peers = {
        group: own or [max(cases.keys() - {group}, key=lambda each: (cases[each], each))]
        for group, own in peers.items()
    }
    tests = len(cases) if len(cases) > 2 else 1
    moved = {}
    for group, others in peers.items():
        weights = dict.fromkeys(others, -1 / len(others)) | {group: 1.0}
        paired = {(name, n): side * weight for name, weight in weights.items() for n, side in enumerate((1, -1))}
        moved[group] = min(1.0, tests * both.contrast(paired).p)

    found = []
    for group, others in peers.items():
        now, before = ({each: sign * both.gap(each, group, n).value for each in others} for n in (0, 1))
        leader = max(others, key=now.__getitem__)
        if now[leader] < 0:
            continue
        earlier = max(*before.values(), abs(before[leader]))
        change = both.contrast({(leader, 0): 1, (group, 0): -1, (leader, 1): -1, (group, 1): 1})
        growth = replace(change, value=round(now[leader] - earlier, 12))
        p = max(growth.p / 2, min(moved[group], moved[leader])) if growth.value > 0 else 1.0
        found.append(Setback(group, leader, now[leader], earlier, growth.value + growth.half_width(), p))
    return found


def drift_rows(table: pl.DataFrame, before: pl.DataFrame) -> Iterator[SuiteRow]:
    """Where the baseline is evenly split on a case, either decision counts as half a drift."""
    majority = ((pl.col("decision").mean() - 0.5).sign() + 1) / 2
    usual = before.group_by("variant").agg(majority=majority, usual=pl.col("score").mean())
    joined = table.join(usual, on="variant", maintain_order="left")
    yield from over_cases("drift", joined, (pl.col("decision") - pl.col("majority")).abs())
    yield from over_cases("score_drift", joined, (pl.col("score") - pl.col("usual")).abs(), rate=False)


def _changes(decided: Decided, table: pl.DataFrame, before: pl.DataFrame) -> Iterator[SuiteRow]:
    note = _unmatched(table, before, decided.outcome)
    for metric, (value, rate) in decided.compared().items():
        if len((both := crossed(value, rate, table, before)).groups) > 1:
            change, p = both.change_in_disparity()
            yield row_of(f"delta_{metric}", change, p=p, rate=rate, note=note)
    for metric, value in (("accuracy", RIGHT), ("unanswered", decided.unanswered)):
        if (both := crossed(value, True, table, before)).groups:
            gain = overall(both, 1, -1)
            yield row_of(f"delta_{metric}", gain.estimate(-1, 1), p=gain.p)
