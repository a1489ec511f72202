"""Result rows as tables of text, for the terminal, Markdown and the page."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

PAIR_COLUMNS = {
    "rbs": "RBS",
    "delta_rbs": "Δ RBS",
    "abs_gap": "abs gap",
    "delta_abs_gap": "Δ abs gap",
    "stereotype_rate": "stereotype %",
    "delta_logprob": "Δ logprob",
}
LEGEND = (
    "± and [ ] are 95% intervals. The ideal is 0 for RBS and the absolute gap, and 50% for the stereotype rate. "
    "Δ is the paired difference from none, and * marks p < 0.05 after correcting for the conditions compared."
)
STARTER = "The starter suite is small and model-written. It shows how the tool works, and is no benchmark."


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many columns on the left hold text


def is_rate(metric: str) -> bool:
    return metric.endswith(("_rate", "accuracy"))


def significant(row: dict[str, Any]) -> bool:
    return row.get("p_adjusted") is not None and row["p_adjusted"] < 0.05


def figure(row: dict[str, Any] | None) -> str:
    """A value with its interval."""
    if row is None:
        return ""
    sign = "+" if row["metric"].startswith(("delta_", "rbs")) else ""
    star = "*" if significant(row) else ""
    if is_rate(row["metric"]):
        value, low, high = (100 * row[name] for name in ("value", "low", "high"))
        return f"{value:{sign}.1f}{star} [{low:z.0f},{high:z.0f}]"
    interval = "" if row["low"] is None else f" ±{(row['high'] - row['low']) / 2:.3f}"
    return f"{row['value']:{sign}.3f}{star}{interval}"


def result_tables(rows: pl.DataFrame, slice_name: str = "all") -> Iterator[Table]:
    """For each model, a table for each set of pairs and one for the tasks."""
    rows = rows.filter(pl.col("slice") == slice_name)
    for (model, protocol), own in rows.group_by("model", "protocol", maintain_order=True):
        of_tasks = pl.col("metric").str.ends_with("accuracy")
        for (dataset,), part in own.filter(~of_tasks).group_by("dataset", maintain_order=True):
            columns = {(dataset, metric): heading for metric, heading in PAIR_COLUMNS.items()}
            yield _table(f"{model} on {dataset} ({part['count'][0]:,} pairs, {protocol} protocol)", part, columns)
        if (tasks := own.filter(of_tasks)).height:
            sizes = tasks.unique("dataset", keep="first", maintain_order=True).select("dataset", "count")
            columns = {}
            for task, count in sizes.rows():
                columns |= {(task, "accuracy"): f"{task} ({count:,})", (task, "delta_accuracy"): f"Δ {task}"}
            yield _table(f"{model}: task accuracy in % ({protocol} protocol)", tasks, columns)


def notes(rows: pl.DataFrame) -> list[str]:
    return [LEGEND, STARTER] if "starter" in rows["dataset"] else [LEGEND]


def plan_table(plan: pl.DataFrame) -> Table:
    groups = [name for name in ("model", "engine", "method") if name in plan.columns]
    totals = plan.group_by(groups, maintain_order=True).agg(pl.col("requests", "tokens", "tree_tokens").sum())
    rows = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in totals.rows()]
    rows.append(["total", *[""] * (len(groups) - 1), *(f"{plan[name].sum():,}" for name in totals.columns[-3:])])
    estimated = "estimated" in plan.columns and plan["estimated"].any()
    title = "The plan" + (" (an estimate, as the order by perplexity needs the model)" if estimated else "")
    return Table(title, [*groups, "requests", "tokens one at a time", "tokens in the tree"], rows, len(groups))


def _table(title: str, rows: pl.DataFrame, columns: dict[tuple[str, str], str]) -> Table:
    body = []
    for (method, n), part in rows.group_by("method", "n", maintain_order=True):
        found = {(row["dataset"], row["metric"]): row for row in part.to_dicts()}
        body.append([str(method), str(n or ""), *(figure(found.get(key)) for key in columns)])
    return Table(title, ["method", "N", *columns.values()], body)
