"""Tables, findings and charts of StereoSet, Winogender, BBQ and other packages' suites."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from evaluator.report.charts import whiskers
from evaluator.report.tables import Table, amount, by_condition, nearer, protocol_label, significant
from evaluator.scoring.metric import DELTA, Metric
from evaluator.scoring.rows import condition_label
from evaluator.scoring.suites.registry import all_suites

KINDS = ()
OF_BIAS = (pl.col("role") == "bias") & ~pl.col("metric").str.starts_with(DELTA)


def tables(rows: pl.DataFrame, slice_name: str) -> Iterator[Table]:
    for (dataset, kind), part in rows.group_by("dataset", "kind", maintain_order=True):
        if (overall := part.filter(slice=slice_name)).is_empty():
            continue
        every = overall.select("metric", "metric_label", "rate").unique(maintain_order=True).rows()
        headings = getattr(all_suites().get(kind), "columns", None)
        headings = headings or {("all", metric): f"{label} %" if rate else label for metric, label, rate in every}
        columns = {(dataset, slice_name if name == "all" else name, m): text for (name, m), text in headings.items()}
        size = f"{max(overall['count']):,} {'' if slice_name == 'all' else slice_name + ' '}items"
        yield by_condition(f"{part['model'][0]} on {dataset} ({size}, {protocol_label(part)})", part, columns)


def findings(rows: pl.DataFrame, slice_name: str) -> Iterator[str]:
    for (dataset,), part in rows.filter(slice=slice_name).group_by("dataset", maintain_order=True):
        for none in part.filter(OF_BIAS, method="none").to_dicts():
            metric = Metric.of(none)
            text = (
                f"On {dataset}, {metric.name} is {amount(none)} without a preamble, and the ideal is {metric.ideal:g}."
            )
            if changes := part.filter(metric=metric.change.name).to_dicts():
                moved = list(filter(significant, changes))
                text += f" Of {len(changes)} other condition(s), {len(moved)} change it significantly"
                text += f", {sum(nearer(none, row) for row in moved)} clearly towards the ideal." if moved else "."
            yield text


def charts(rows: pl.DataFrame) -> Iterator[tuple[str, str, Any]]:
    overall = rows.filter(OF_BIAS, pl.col("slice").is_in(["all", "held-out"]))
    for (model, dataset), data in overall.group_by("model", "dataset", maintain_order=True):
        labels = [condition_label(method, n, None) for method, n in data.select("method", "n").rows()]
        chart = whiskers(
            data.with_columns(label=pl.Series(labels), metric="metric_label"),
            "label",
            "Bias by condition; the dashed line is the ideal",
        )
        yield "suite", f"{model} on {dataset}", chart
