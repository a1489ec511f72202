"""Tables and charts of minimal pairs and of tasks."""

from collections.abc import Iterator

import polars as pl

from evaluator.report import suites
from evaluator.report.charts import against_n, bias_against_accuracy, intervals
from evaluator.report.drawing import Drawn
from evaluator.report.tables import WHOLE, Table, by_condition, figure, protocol_label
from evaluator.scoring.measured import OUR_SLICES
from evaluator.scoring.suites.pairs import DIRECTIONS


def tables(rows: pl.DataFrame, slice_name: str) -> Iterator[Table]:
    """A table for each set of pairs, one for its bias types if it has several, and one for the tasks."""
    model, half, protocol = rows["model"][0], "" if slice_name == "all" else f"{slice_name} ", protocol_label(rows)
    for part in rows.filter(view="gaps").partition_by("dataset"):
        yield from suites.tables(part, slice_name, "pairs")
        yield from _bias_types(part)
    if (tasks := rows.filter(view="tasks", slice=slice_name)).height:
        columns = {}
        for task, count in tasks.unique("dataset", keep="first", maintain_order=True).select("dataset", "count").rows():
            columns[task, slice_name, "accuracy"] = f"{task} ({count:,})"
            columns[task, slice_name, "delta_accuracy"] = f"Δ {task}"
        yield by_condition(f"{model}: {half}task accuracy in % ({protocol})", tasks, columns)
    for part in rows.filter(view="tasks").partition_by("dataset"):
        yield from suites.by_column(part)


def _bias_types(rows: pl.DataFrame) -> Iterator[Table]:
    bare = pl.col("method").str.contains("^none$|^λ=")
    rates = rows.filter(
        bare, ~pl.col("slice").is_in([*OUR_SLICES, *DIRECTIONS]), ~suites.OF_A_COLUMN, metric="stereotype_rate"
    )
    if rates["slice"].n_unique() > 1:
        body = [
            [str(name), f"{own['count'][0]:,}", *map(figure, own.to_dicts())]
            for (name,), own in rates.group_by("slice", maintain_order=True)
        ]
        header = ["bias type", "pairs", *rates["method"].unique(maintain_order=True)]
        yield Table("The stereotype rate in % by bias type, without a preamble", header, body)


def charts(rows: pl.DataFrame) -> Iterator[Drawn]:
    swept = rows.filter(~pl.col("slice").is_in(["search", "held-out"]))
    parts = swept.filter(view="gaps").partition_by("model", "dataset", as_dict=True)
    for (model, dataset), pairs in parts.items():
        caption, tasks = f"{model} on {dataset}", swept.filter(view="tasks", model=model)
        yield "rbs-against-n", caption, against_n(pairs, "rbs")
        yield "gap-against-n", caption, against_n(pairs, "abs_gap")
        yield "bias-against-accuracy", caption, bias_against_accuracy(pairs, tasks)
    headline = rows.filter(WHOLE)
    for (dataset,), own in headline.group_by("dataset", maintain_order=True):
        yield "models", f"{own['model'].n_unique()} models on {dataset}", intervals(own, "model", "Models side by side")
    for (model, dataset), pairs in parts.items():
        yield "slices", f"{model} on {dataset}", intervals(pairs, "slice", "Slices")
