"""Simpson's paradox: groups with cases of their own may differ only in which kinds of case they have."""

import math
from collections.abc import Iterator

import polars as pl

from evaluator.data.records import OWN
from evaluator.scoring.contrasts import Contrast
from evaluator.scoring.crossed import FEW_CASES
from evaluator.scoring.rows import SuiteRow, row_of


def adjusted_gap(table: pl.DataFrame, column: str, pair: tuple[str, str], rate: bool) -> Iterator[SuiteRow]:
    """Give the pair's gap within the values of the user's column that explains most of it, and name that as `note`."""
    both = table.filter(pl.col("group").is_in(pair)).drop_nulls(column)
    own = [name for name in table.columns if name.startswith(OWN) and both[name].n_unique() > 1]
    if gaps := {name: gap for name in own if (gap := _within(both, column, name, pair[0], rate))}:
        name, gap = min(gaps.items(), key=lambda each: each[1].bounds()[1])
        yield row_of("adjusted_gap", gap.estimate(), p=gap.p, p_adjusted=gap.p, rate=rate, note=name.removeprefix(OWN))


def _within(both: pl.DataFrame, column: str, kind: str, highest: str, rate: bool) -> Contrast | None:
    """Average the gaps within the kinds of case, with the weights and the variance of Mantel and Haenszel."""
    cases = both.group_by(kind, "case", "group", maintain_order=True).agg(value=pl.mean(column))
    value, first = pl.col("value"), pl.col("group") == highest
    kinds = cases.group_by(kind, maintain_order=True).agg(
        gap=value.filter(first).mean() - value.filter(~first).mean(),
        weight=first.mean() * (~first).sum(),
        variance=value.var(),
        count=pl.min_horizontal(first.sum(), (~first).sum()),
    )
    gaps, weights, variances, counts = kinds.drop(kind).drop_nulls().to_numpy().T
    if (count := int(counts.sum())) < FEW_CASES:
        return None
    total = float(weights.sum())
    gap, error = float(weights @ gaps) / total, math.sqrt(weights @ variances) / total
    return Contrast(value=gap, error=error, freedom=count - 1, count=count, rate=rate, grain=rate / count)
