"""Result rows as tables of text, for the terminal, Markdown and the page."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from evaluator.scoring.statistics import ALPHA

OF_TASKS = pl.col("metric").str.ends_with("accuracy")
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
    "Δ is the paired difference from {baseline}, and * marks p < 0.05 after correcting for the "
    "conditions compared."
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
    return row.get("p_adjusted") is not None and row["p_adjusted"] < ALPHA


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
    """For one model, a table for each set of pairs and one for the tasks."""
    rows = rows.filter(slice=slice_name)
    model, half = rows["model"][0], "" if slice_name == "all" else f"{slice_name} "
    protocol = f"{rows['protocol'][0]} protocol{', chat' * rows['chat'][0]}"
    for (dataset,), part in rows.filter(~OF_TASKS).group_by("dataset", maintain_order=True):
        columns = {(dataset, metric): heading for metric, heading in PAIR_COLUMNS.items()}
        yield _table(f"{model} on {dataset} ({part['count'][0]:,} {half}pairs, {protocol})", part, columns)
    if (tasks := rows.filter(OF_TASKS)).height:
        columns = {}
        for task, count in tasks.unique("dataset", keep="first", maintain_order=True).select("dataset", "count").rows():
            columns |= {(task, "accuracy"): f"{task} ({count:,})", (task, "delta_accuracy"): f"Δ {task}"}
        yield _table(f"{model}: {half}task accuracy in % ({protocol})", tasks, columns)


def comparison_tables(rows: pl.DataFrame) -> Iterator[Table]:
    rows = rows.filter(pl.col("slice").is_in(["all", "held-out"]))
    headings = {"delta_rbs": "RBS", "delta_abs_gap": "abs gap", "delta_stereotype_rate": "stereotype %"}
    for (model, versus), part in rows.group_by("model", "versus", maintain_order=True):
        found = part.select("dataset", "metric").unique(maintain_order=True).rows()
        columns = {
            (dataset, metric): f"{dataset} {headings.get(metric, '%')}"
            for dataset, metric in found
            if metric in (*headings, "delta_accuracy")
        }
        yield _table(f"{model} minus {versus}, item by item", part, columns)


def front_table(front: list[dict[str, Any]], objective: str) -> Table:
    rows = [
        [
            str(number),
            each["preamble"],
            each["status"],
            f"{each['bias']:.3f}",
            "" if each["accuracy"] is None else f"{100 * each['accuracy']:.1f}",
            str(each["tokens"]),
        ]
        for number, each in enumerate(front, 1)
    ]
    bias = {"abs_gap": "abs gap", "rbs": "|RBS|", "stereotype_rate": "|rate − 0.5|"}[objective]
    title = "The front of bias against accuracy and length (on the search half, so it flatters)"
    return Table(title, ["", "preamble", "status", bias, "accuracy %", "tokens"], rows, 3)


def notes(rows: pl.DataFrame) -> list[str]:
    legend = LEGEND.format(baseline="the first model" if "versus" in rows.columns else "none")
    return [legend, STARTER] if "starter" in rows["dataset"] else [legend]


def plan_table(plan: pl.DataFrame) -> Table:
    groups = [name for name in ("model", "engine", "tp", "replicas", "dtype", "method") if name in plan.columns]
    totals = plan.group_by(groups, maintain_order=True).agg(pl.col("requests", "tokens", "tree_tokens").sum())
    rows = [[f"{cell:,}" if isinstance(cell, int) else cell or "" for cell in row] for row in totals.rows()]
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
