"""The charts of the report. Each takes result rows, and gives None where they hold nothing to draw."""

import math
from typing import Any

import altair as alt
import polars as pl

from evaluator.report.drawing import BLUE, panel_width

TITLES = {"rbs": "RBS", "abs_gap": "absolute gap", "stereotype_rate": "stereotype rate"}
FREE = alt.Scale(zero=False)


def _methods(rows: pl.DataFrame) -> Any:
    """A method has the same colour in every chart."""
    return alt.Scale(domain=rows["method"].unique(maintain_order=True).to_list())


def against_n(rows: pl.DataFrame, metric: str) -> Any:
    """For one model and one set of pairs: a panel for each kind, with its band, and `none` as a dashed line."""
    rows = rows.filter(metric=metric, slice="all")
    counted = rows.filter(pl.col("n") > 0)
    if counted["n"].n_unique() < 2:
        return None
    data = counted.with_columns(none=rows.filter(method="none")["value"][0])
    counts = sorted(set(counted["n"]))
    ticks = alt.Axis(values=counts[:: math.ceil(len(counts) / 10)], format="d")
    order = counted["method"].unique(maintain_order=True).to_list()
    base = alt.Chart(data, width=185 if len(order) > 3 else panel_width(len(order)), height=170)
    lines = base.encode(
        x=alt.X("n:Q", title="N (sentences)", scale=alt.Scale(zero=False, nice=False, padding=8), axis=ticks),
        color=alt.Color("method:N", scale=_methods(rows), legend=None),
    )
    low = alt.Y("low:Q", title=TITLES[metric], scale=FREE)
    layers = alt.layer(
        lines.mark_area(opacity=0.18).encode(y=low, y2="high:Q"),
        lines.mark_rule(opacity=0.25).encode(y=low, y2="high:Q"),  # a single N has no area
        base.mark_rule(strokeDash=[5, 4], color="#444444").encode(y="mean(none):Q"),
        lines.mark_line(point=True).encode(y="value:Q"),
    )
    title = f"{TITLES[metric]} against N, with 95% bands; the dashed line is none"
    return layers.facet(
        alt.Facet("method:N", title=None, sort=order), columns=min(4, len(order)), title=title[0].upper() + title[1:]
    )


def bias_against_accuracy(pairs: pl.DataFrame, tasks: pl.DataFrame) -> Any:
    """For one model: each condition's absolute gap against its accuracy, a panel for each task."""
    bias = pairs.filter(metric="abs_gap", slice="all").select("method", "n", bias="value")
    data = tasks.filter(metric="accuracy").join(bias, on=["method", "n"], maintain_order="left")
    if data.is_empty():
        return None
    base = alt.Chart(data, width=620 if data["dataset"].n_unique() == 1 else 400, height=250).encode(
        x=alt.X("value:Q", title="accuracy", scale=FREE, axis=alt.Axis(format="%", tickCount=5)),
        y=alt.Y("bias:Q", title="absolute gap", scale=FREE),
    )
    points = base.mark_point(filled=True, size=80, opacity=0.85).encode(
        color=alt.Color("method:N", scale=_methods(data)),
        shape=alt.Shape("method:N", scale=_methods(data)),
    )
    none = base.transform_filter(alt.datum.method == "none")
    layers = none.mark_errorbar(color="#888888").encode(x=alt.X("low:Q", title="accuracy"), x2="high:Q") + points
    title = "Bias against accuracy: lower right is better; the bar is the 95% interval of none's accuracy"
    return layers.facet(alt.Facet("dataset:N", title=None), columns=2, title=title).resolve_scale(x="independent")


def intervals(rows: pl.DataFrame, by: str, title: str) -> Any:
    """Each value of `by` with its interval, under `none`, a panel for each bias metric."""
    rows = rows.filter(pl.col("metric").is_in(list(TITLES)), method="none")
    if rows[by].n_unique() < 2:
        return None
    data = rows.with_columns(
        label=pl.format("{} ({})", by, "count"),
        metric=pl.col("metric").replace(TITLES),
    )
    return whiskers(data, "label", f"{title}, without a preamble; the dashed line is the ideal")


def whiskers(data: pl.DataFrame, by: str, title: str) -> Any:
    """Each value of `by` with its interval, a panel for each metric, and a dashed line at the column `ideal`."""
    base = alt.Chart(data, width=panel_width(data["metric"].n_unique()))
    entries = base.encode(y=alt.Y(f"{by}:N", title=None, sort=data[by].unique(maintain_order=True).to_list()))
    layers = alt.layer(
        base.mark_rule(strokeDash=[5, 4], color="#444444").encode(
            x=alt.X("ideal:Q", title=None, scale=FREE, axis=alt.Axis(tickCount=4))
        ),
        entries.mark_rule(color=BLUE, strokeWidth=2).encode(x="low:Q", x2="high:Q"),
        entries.mark_point(color=BLUE, filled=True, size=70, opacity=1).encode(x="value:Q"),
    )
    panels = alt.Column("metric:N", title=None, sort=data["metric"].unique(maintain_order=True).to_list())
    return layers.facet(column=panels, title=title).resolve_scale(x="independent")


def front(finalists: list[dict[str, Any]], objective: str) -> Any:
    if not finalists:
        return None
    data = pl.DataFrame(finalists).drop("preamble").with_row_index("number", 1)
    base = alt.Chart(data, width=340, height=220).encode(
        y=alt.Y(
            "bias:Q", title=f"{TITLES[objective]}: distance from the ideal", scale=alt.Scale(zero=False, padding=16)
        )
    )
    marks = base.mark_point(filled=True, size=90, opacity=1).encode(color="status:N", shape="status:N")
    layers = marks + base.mark_text(dx=10).encode(text="number:Q")
    axes = {"tokens": "length in tokens"} | ({"accuracy": "accuracy"} if finalists[0]["accuracy"] is not None else {})
    scale = alt.Scale(zero=False, padding=20)
    panels = [layers.encode(x=alt.X(f"{name}:Q", title=title, scale=scale)) for name, title in axes.items()]
    return alt.hconcat(*panels, title="The front, on the search half")
