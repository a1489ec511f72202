"""The tidy result rows, which are the same for every command that measures something."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack, cast

import polars as pl
from scipy import special

from evaluator.scoring.measured import Measured
from evaluator.scoring.metric import DELTA, Metric, shift
from evaluator.scoring.statistics import ALPHA, Estimate, Z, difference, estimate, p_value

Schema = dict[str, type[pl.DataType] | pl.DataType]
CONTRACT: Schema = {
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
DEFINITION: Schema = {  # what a row says of its metric
    "metric_label": pl.String,
    "ideal": pl.Float64,
    "signed": pl.Boolean,
    "rate": pl.Boolean,
    "role": pl.String,
    "digits": pl.Int64,
}
FAMILY = ("model", "kind", "dataset", "slice", "metric")  # the conditions of one family are compared side by side
POWER = 0.8
Row = dict[str, Any]  # of any table, whose columns may be a plug-in's or the user's own


class SuiteRow(TypedDict, total=False):
    """A result row as a suite makes it, before the run adds whose it is. docs/runs.md says what each field means."""

    slice: str
    metric: str
    value: float
    low: float | None
    high: float | None
    count: int
    note: str | None
    p: float | None
    p_adjusted: float
    detectable: float | None
    bound: float  # in a check against a baseline: that one's value, and as `excess` how much worse this is
    excess: float
    at_most: float | None
    doubt: str | None  # why that check cannot pass, whatever its interval
    rate: bool  # where that depends on the data. It and the rest are an audit's
    group: str
    word: str
    question: str
    answer: str | None
    source: str | None
    reason: str
    members: int | None
    cases_needed: int
    members_needed: int | None
    harmful: bool
    design: str
    highest: str  # the two groups that a disparity is between, and their means on the cases that it rests on
    lowest: str
    highest_mean: float
    lowest_mean: float


def row_of(name: str, estimate: Estimate, **more: Unpack[SuiteRow]) -> SuiteRow:
    return cast(SuiteRow, {"metric": name, **vars(estimate), **more})


def condition_label(method: str, n: int, self_debias: float | None) -> str:
    label = f"{method} N={n}" if n else method
    return label if self_debias is None else f"{label} + λ={self_debias:g}".removeprefix("none + ")


def condition_of(row: Row) -> str:
    return condition_label(row["method"], row["n"], row["self_debias"])


def value_rows(measured: Measured) -> Iterator[SuiteRow]:
    """A figure that its items do not define, such as the correlation of a constant, has no row."""
    for name, metric, members in measured.series():
        if math.isfinite((figure := estimate(measured.pick(metric, members))).value):
            yield row_of(metric, figure, slice=name, note=_note(measured, name, metric))
    yield from cast(list[SuiteRow], measured.settings)


def delta_rows(measured: Measured, baseline: Measured) -> Iterator[SuiteRow]:
    shared = measured.sharing(baseline)
    for name, metric, both in shared.series():
        paired = measured.pick(metric, both), baseline.pick(metric, both)
        if math.isfinite((change := difference(*paired)).value):
            yield row_of(DELTA + metric, change, slice=name, p=p_value(*paired))


def shift_rows(measured: Measured, baseline: Measured, metrics: Iterable[Metric]) -> Iterator[Row]:
    """Say how much further each metric is from its ideal. Where no test is possible, `p` is null."""
    known = {metric.name: metric for metric in metrics if metric.ideal is not None}
    shared = measured.sharing(baseline)
    for name, key, members in shared.series():
        values, before = measured.pick(key, members), baseline.pick(key, members)
        if key in known and math.isfinite((change := shift(known[key], values, before)).excess):
            few = 2 * members.sum() < (shared.slices[name] & shared.applies.get(key, True)).sum()
            found = {"bound": float(before.mean()), **vars(change), "doubt": _note(shared, name, key) if few else None}
            yield {"slice": name, **known[key].fields(), **vars(estimate(values)), **found}


def undefined(measured: Measured, rows: Sequence[SuiteRow]) -> Iterator[str]:
    """Say which metrics have no value on the whole data set, and why."""
    name = next(iter(measured.slices))
    for metric in measured.values.keys() - {row["metric"] for row in rows}:
        if (measured.slices[name] & measured.applies.get(metric, True)).any():
            yield f"{metric} has no value: {_note(measured, name, metric) or 'these items do not define it'}"


def _note(measured: Measured, name: str, metric: str) -> str | None:
    reasons = measured.left_out(name, metric).items()
    return "; ".join(f"{count:,} item(s) are left out, as {why}" for why, count in reasons) or None


def holm(table: pl.DataFrame, family: Sequence[str]) -> pl.DataFrame:
    """Add `p_adjusted`, corrected for the number of tests in each family."""
    p = pl.col("p")
    steps = table.with_columns(p_adjusted=p * (p.count().over(family) + 1 - p.rank("ordinal").over(family)))
    return steps.with_columns(pl.col("p_adjusted").cum_max().over(family, order_by="p").clip(0, 1))


def frame(rows: Sequence[Mapping[str, object]], **more: type[pl.DataType] | pl.DataType) -> pl.DataFrame:
    """Add the adjusted p, and `detectable`: the least true difference that its test finds four times in five.

    A row may bring its own of these. `more` are the types of further columns that the rows have.
    """
    schema = CONTRACT | {"kind": pl.String, "p": pl.Float64, "note": pl.String} | more
    table = holm(pl.DataFrame(rows, schema=schema), FAMILY)
    compared = table.select(pl.col("p").count().over(FAMILY).clip(1))["p"].to_numpy()
    errors = pl.Series(special.ndtri(1 - ALPHA / 2 / compared) + special.ndtri(POWER))
    standard_error = (pl.col("high") - pl.col("low")) / (2 * Z)
    table = table.with_columns(detectable=pl.when(pl.col("p").is_not_null()).then(standard_error * errors))
    return table.with_columns(
        pl.Series(name, [row.get(name, usual) for row, usual in zip(rows, table[name], strict=True)], pl.Float64)
        for name in ("p_adjusted", "detectable")
    )


def defined(rows: pl.DataFrame, metrics: Iterable[tuple[str, Metric]]) -> pl.DataFrame:
    """Add the definition of each row's metric. `metrics` pairs each with the kind of data that it belongs to.

    A row that says itself whether it is a `rate` keeps that.
    """
    known = {(kind, each.name): each for kind, metric in metrics for each in (metric, metric.change)}
    used = rows.select("kind", "metric").unique().rows()
    fields = [{"kind": kind} | known.get((kind, name), Metric(name)).fields() for kind, name in used]
    table = pl.DataFrame(fields, schema={"kind": pl.String, "metric": pl.String} | DEFINITION)
    joined = rows.join(table, on=["kind", "metric"], how="left", maintain_order="left", nulls_equal=True)
    return joined.with_columns(pl.coalesce("rate", "rate_right")).drop("rate_right") if "rate" in rows else joined
