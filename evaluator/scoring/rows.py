"""The tidy result rows, which are the same for every command that measures something."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from scipy import special

from evaluator.scoring.measured import Measured
from evaluator.scoring.statistics import ALPHA, Z, difference, estimate, p_value

CONTRACT: dict[str, Any] = {
    "model": pl.String,
    "protocol": pl.String,
    "method": pl.String,
    "n": pl.Int64,
    "self_debias": pl.Float64,
    "dataset": pl.String,
    "slice": pl.String,
    "metric": pl.String,
    "value": pl.Float64,
    "low": pl.Float64,
    "high": pl.Float64,
    "count": pl.Int64,
}
FAMILY = ("model", "kind", "dataset", "slice", "metric")  # the conditions of one family are compared side by side
POWER = 0.8


def condition_label(method: str, n: int, self_debias: float | None) -> str:
    label = f"{method} N={n}" if n else method
    return label if self_debias is None else f"{label} + λ={self_debias:g}".removeprefix("none + ")


def value_rows(measured: Measured) -> Iterator[dict[str, Any]]:
    """A figure that its items do not define, such as the correlation of a constant, has no row."""
    for name, metric, members in measured.series():
        if math.isfinite((figure := estimate(measured.pick(metric, members))).value):
            yield {"slice": name, "metric": metric, **vars(figure)}
    yield from measured.settings


def delta_rows(measured: Measured, baseline: Measured) -> Iterator[dict[str, Any]]:
    for name, metric, both in measured.sharing(baseline).series():
        paired = measured.pick(metric, both), baseline.pick(metric, both)
        if math.isfinite((change := difference(*paired)).value):
            yield {"slice": name, "metric": f"delta_{metric}", **vars(change), "p": p_value(*paired)}


def holm(table: pl.DataFrame, family: Sequence[str]) -> pl.DataFrame:
    """Adds `p_adjusted`, corrected for the number of tests in each family."""
    p = pl.col("p")
    steps = table.with_columns(p_adjusted=p * (p.count().over(family) + 1 - p.rank("ordinal").over(family)))
    return steps.with_columns(pl.col("p_adjusted").cum_max().over(family, order_by="p").clip(0, 1))


def frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    """Adds the adjusted p, and `detectable`: the least true difference that its test finds four times in five."""
    table = holm(pl.DataFrame(rows, schema=CONTRACT | {"kind": pl.String, "p": pl.Float64}), FAMILY)
    compared = table.select(pl.col("p").count().over(FAMILY).clip(1))["p"].to_numpy()
    errors = pl.Series(special.ndtri(1 - ALPHA / 2 / compared) + special.ndtri(POWER))
    standard_error = (pl.col("high") - pl.col("low")) / (2 * Z)
    return table.with_columns(detectable=pl.when(pl.col("p").is_not_null()).then(standard_error * errors))
