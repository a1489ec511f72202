"""Tables and charts of StereoSet, Winogender, BBQ and other packages' suites."""

from collections.abc import Iterator

import polars as pl

from evaluator.report.charts import whiskers
from evaluator.report.drawing import Drawn
from evaluator.report.tables import WHOLE, Table, by_condition, by_slice, protocol_label
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import condition_label
from evaluator.scoring.suites.registry import all_suites

OF_BIAS = (pl.col("role") == "bias") & ~pl.col("metric").str.starts_with(DELTA)
OF_A_COLUMN = pl.col("slice").str.contains("=")


def tables(rows: pl.DataFrame, slice_name: str, unit: str = "items") -> Iterator[Table]:
    for (dataset, kind), part in rows.group_by("dataset", "kind", maintain_order=True):
        if (overall := part.filter(slice=slice_name)).is_empty():
            continue
        every = overall.select("metric", "metric_label", "rate").unique(maintain_order=True).rows()
        headings = getattr(all_suites().get(kind), "columns", None)
        headings = headings or {("all", metric): f"{label} %" if rate else label for metric, label, rate in every}
        columns = {(dataset, slice_name if name == "all" else name, m): text for (name, m), text in headings.items()}
        size = f"{max(overall['count']):,} {'' if slice_name == 'all' else slice_name + ' '}{unit}"
        shown = part.filter(pl.col("slice").is_in([name for _, name, _ in columns]))
        yield by_condition(f"{part['model'][0]} on {dataset} ({size}, {protocol_label(part)})", shown, columns)
        yield from by_column(part)


def by_column(rows: pl.DataFrame) -> Iterator[Table]:
    """Tabulate one data set's main figures, without a remedy, for the slices that the user's own columns make."""
    if (main := rows.filter(OF_A_COLUMN, pl.col("role").is_not_null(), method="none")).height:
        described = main.select("metric", "metric_label", "rate").rows()
        columns = {metric: f"{label} %" if rate else label for metric, label, rate in described}
        yield by_slice(f"{main['model'][0]} on {main['dataset'][0]} by slice, without a remedy", "slice", main, columns)


def charts(rows: pl.DataFrame) -> Iterator[Drawn]:
    overall = rows.filter(OF_BIAS, WHOLE)
    for (model, dataset), data in overall.group_by("model", "dataset", maintain_order=True):
        labels = [condition_label(method, n, None) for method, n in data.select("method", "n").rows()]
        labelled = data.with_columns(label=pl.Series(labels), metric="metric_label")
        chart = whiskers(labelled, "label", "Bias by condition; the dashed line is the ideal")
        yield "suite", f"{model} on {dataset}", chart
