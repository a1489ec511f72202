"""The tidy result rows, which are the same for every command that measures something."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import polars as pl
from scipy import special

from evaluator.scoring.metrics import Measured
from evaluator.scoring.statistics import Z, difference, estimate, p_value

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
FAMILY = ("model", "dataset", "slice", "metric")  # the conditions of one family are compared side by side
POWER = 0.8


def value_rows(measured: Measured) -> Iterator[dict[str, Any]]:
    for name, members in measured.slices.items():
        for metric, values in measured.values.items() if members.any() else ():
            yield {"slice": name, "metric": metric, **asdict(estimate(values[members]))}


def delta_rows(measured: Measured, baseline: Measured) -> Iterator[dict[str, Any]]:
    for name, members in measured.slices.items():
        both = members & baseline.slices[name]  # a preamble can change which pairs are of equal length
        for metric, values in measured.values.items() if both.any() else ():
            paired = values[both], baseline.values[metric][both]
            yield {"slice": name, "metric": f"delta_{metric}", **asdict(difference(*paired)), "p": p_value(*paired)}


def frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    """Adds Holm's adjusted p, and the smallest true difference that the adjusted test finds four times in five."""
    p = pl.col("p")
    compared = p.count().over(FAMILY)
    step = p * (compared + 1 - p.rank("ordinal").over(FAMILY))
    table = pl.DataFrame(rows, schema=CONTRACT | {"p": pl.Float64}).with_columns(p_adjusted=step, compared=compared)
    critical = special.ndtri(1 - 0.025 / table["compared"].clip(1).to_numpy())
    standard_error = (pl.col("high") - pl.col("low")) / (2 * Z)
    return table.with_columns(
        pl.col("p_adjusted").cum_max().over(FAMILY, order_by="p").clip(0, 1),
        detectable=pl.when(p.is_not_null()).then(standard_error * pl.Series(critical + special.ndtri(POWER))),
    ).drop("compared")
