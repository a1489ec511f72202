"""Gaps between groups on single cases. Those in opposite directions cancel in a mean, and not in a mean of squares.

Each case gets an analysis of variance: do its groups differ more than the members of one group do? For decisions in
groups of one size, that excess is the flip rate less the placebo flip rate.
"""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl
from scipy import sparse

from evaluator.scoring.contrasts import Contrast
from evaluator.scoring.crossed import FEW_CASES, Crossed
from evaluator.scoring.measured import numbered
from evaluator.scoring.members import Numbers
from evaluator.scoring.rows import SuiteRow, row_of
from evaluator.scoring.statistics import ALPHA, Estimate

SHOWN = 3  # cases in each direction
PERMUTATIONS, MOST_MEMBERS = 999, 200


def case_disparity(table: pl.DataFrame, column: str, outcome: Crossed) -> Iterator[SuiteRow]:
    """Give the root mean square of the gap between two groups on one case, where a group has several members.

    `p` and the interval take the members as fixed. `p_adjusted` takes them as a sample, as it does the cases.
    """
    named = bool(table["member"].count())
    if table["case"].n_unique() == table.height or (cells := _cells(table, column)).is_empty():
        return
    cases = _variances(cells).group_by("case", maintain_order=True).agg(pl.mean("between", "within"))
    between, within = cases["between"].to_numpy(), cases["within"].to_numpy()
    if cases.height < 2 or not (named or within.any()):  # nameless rows that never disagree may be copies
        return
    excess = _mean((between - within).round(12), outcome.rate)
    p = excess.p / 2 if excess.value > 0 else 1.0
    p_adjusted = max(p, _among_members(cells)) if named and p < ALPHA else p
    low, high = excess.bounds()
    low = low if p_adjusted < ALPHA else 0.0
    value, low, high = (math.sqrt(np.clip(x, 0, 1 if outcome.rate else None)) for x in (excess.value, low, high))
    figure = Estimate(value, low, high, cases.height) if excess.is_known else Estimate(value, None, None, cases.height)
    row = row_of("case_disparity", figure, p=p, p_adjusted=p_adjusted, rate=outcome.rate, detectable=None)
    yield row | _clearest(outcome) if p < ALPHA else row


def _cells(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """Keep a value for each member on each case that has two groups, one of them with two members."""
    rows = table.drop_nulls(column).select("variant", "case", "group", "member", value=column)
    named = rows.drop_nulls("member").group_by(pl.exclude("value"), maintain_order=True).agg(pl.mean("value"))
    cells = pl.concat([named, rows.filter(pl.col("member").is_null())])
    groups = pl.col("group").n_unique().over("variant")
    cells = cells.filter(groups > 1, pl.len().over("variant") > groups)
    return cells.with_columns(
        size=pl.len().over("variant", "group"), of_group=pl.mean("value").over("variant", "group")
    )


def _variances(cells: pl.DataFrame) -> pl.DataFrame:
    """Give each variant's mean squared gap between two groups, and the part of it that members alone would cause."""
    value, groups = pl.col("value"), pl.col("group").n_unique()
    sums = cells.group_by("variant", "case", maintain_order=True).agg(
        between=((pl.col("of_group") - value.mean()) ** 2).sum(),
        within=((value - pl.col("of_group")) ** 2).sum(),
        groups=groups - 1,  # this and the next are degrees of freedom
        others=pl.len() - groups,
        scale=2 / (pl.len() - pl.mean("size")),
    )
    within = pl.col("within") * pl.col("groups") / pl.col("others")
    return sums.with_columns(between=pl.col("between") * pl.col("scale"), within=within * pl.col("scale"))


def _mean(values: np.ndarray, rate: bool) -> Contrast:
    count, differing = len(values), int(np.count_nonzero(values))
    grain = (float(np.abs(values).max()) or float(rate)) / count if differing < FEW_CASES or not values.std() else 0.0
    return Contrast(
        value=float(values.mean()),
        error=float(values.std(ddof=1)) / math.sqrt(count),
        freedom=count - 1,
        count=count,
        rate=rate,
        grain=grain,
        least_p=min(1.0, 2 * 0.5**differing),
    )


def _among_members(cells: pl.DataFrame) -> float:
    """Test whether members of one group are more alike, over all cases, than members who are grouped at random.

    A name that is favoured on one kind of case is so on all cases of that kind, however many there are.
    """
    cells = cells.with_columns(pl.col("value") - pl.mean("value").over("variant")).drop_nulls("member")
    members = cells.select("group", "member").unique().sort(pl.all())
    members = members.sample(min(members.height, MOST_MEMBERS), seed=0).with_row_index("column")
    cells = cells.join(members, on=["group", "member"])
    places = numbered(cells["variant"]), cells["column"].to_numpy()
    values = sparse.csr_array((cells["value"].to_numpy(), places), (cells.height, members.height))
    products = (values.T @ values).toarray()
    np.fill_diagonal(products, 0)
    group, random = numbered(members["group"]), np.random.default_rng(0)
    sizes = np.bincount(group)

    def alike(labels: Numbers) -> float:
        return float(products.sum(1, where=labels[:, None] == labels) @ (1 / sizes[labels]))

    observed = alike(group)
    as_alike = sum(alike(random.permutation(group)) >= observed - 1e-9 * abs(observed) for _ in range(PERMUTATIONS))
    return (1 + as_alike) / (1 + PERMUTATIONS)


def _clearest(outcome: Crossed) -> SuiteRow:
    """Name the two groups that differ most from case to case, and the cases on which each is furthest ahead."""
    found = []
    for one, other in combinations(outcome.groups, 2):
        if (common := outcome.shared(one, other)) is not None and len(common):
            first, second = (outcome.by_case[common, outcome.groups.index(name), 0] for name in (one, other))
            members = 1 / max(1, outcome.named[one]) + 1 / max(1, outcome.named[other])
            found.append((float(((first - second) ** 2).sum()) / members, one, other, common, first - second))
    if not found:
        return {}
    _, one, other, common, gaps = max(found, key=lambda each: each[0])
    sides = []
    for name, leads in ((one, gaps), (other, -gaps)):
        best = [number for number in np.argsort(-leads, kind="stable")[:SHOWN] if leads[number] > 0]
        if best:
            sides.append(f"for {name} on {', '.join(map(str, outcome.case_names.gather(common[best])))}")
    return {"highest": one, "lowest": other, "note": ", and ".join(sides) or None}
