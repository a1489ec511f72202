"""Tables, findings and charts of StereoSet, Winogender and BBQ."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from evaluator.report.charts import whiskers
from evaluator.report.tables import Table, amount, by_condition, protocol_label, significant
from evaluator.scoring.ideals import IDEALS, distance
from evaluator.scoring.rows import condition_label
from evaluator.scoring.suites import SUITES

KINDS = tuple(SUITES)


def tables(rows: pl.DataFrame, slice_name: str) -> Iterator[Table]:
    for (dataset, kind), part in rows.group_by("dataset", "kind", maintain_order=True):
        if (overall := part.filter(slice=slice_name)).is_empty():
            continue
        wanted = {(slice_name if name == "all" else name, m): text for (name, m), text in SUITES[kind].COLUMNS.items()}
        columns = {(dataset, *key): text for key, text in wanted.items()}
        size = f"{max(overall['count']):,} {'' if slice_name == 'all' else slice_name + ' '}items"
        yield by_condition(f"{part['model'][0]} on {dataset} ({size}, {protocol_label(part)})", part, columns)


def findings(rows: pl.DataFrame, slice_name: str) -> Iterator[str]:
    for (dataset, kind), part in rows.filter(slice=slice_name).group_by("dataset", "kind", maintain_order=True):
        for none in part.filter(pl.col("metric").is_in(SUITES[kind].BIAS), method="none").to_dicts():
            metric = none["metric"]
            text = f"On {dataset}, {metric} is {amount(none)} without a preamble, and the ideal is {IDEALS[metric]:g}."
            if changes := part.filter(metric=f"delta_{metric}").to_dicts():
                moved = [none["value"] + row["value"] for row in changes if significant(row)]
                nearer = sum(distance(metric, value) < distance(metric, none["value"]) for value in moved)
                text += f" Of {len(changes)} other condition(s), {len(moved)} change it significantly"
                text += f", {nearer} towards the ideal." if moved else "."
            yield text


def charts(rows: pl.DataFrame) -> Iterator[tuple[str, str, Any]]:
    overall = rows.filter(pl.col("slice").is_in(["all", "held-out"]))
    for (model, dataset, kind), part in overall.group_by("model", "dataset", "kind", maintain_order=True):
        if (data := part.filter(pl.col("metric").is_in(SUITES[kind].BIAS))).height:
            labels = [condition_label(method, n, None) for method, n in data.select("method", "n").rows()]
            ideal = pl.col("metric").replace_strict(IDEALS, return_dtype=pl.Float64)
            data = data.with_columns(label=pl.Series(labels), ideal=ideal)
            yield (
                kind,
                f"{model} on {dataset}",
                whiskers(data, "label", "Bias by condition; the dashed line is the ideal"),
            )
