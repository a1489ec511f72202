"""The charts of the report. Each takes result rows, and gives None where they hold nothing to draw."""

import math

import altair as alt
import polars as pl

from evaluator.report.drawing import BLUE, Chart, panel_width
from evaluator.scoring.rows import Row

TITLES = {"rbs": "RBS", "abs_gap": "absolute gap", "stereotype_rate": "stereotype rate"}
FREE = alt.Scale(zero=False)


def _in_order(column: pl.Series) -> list[str]:
    return column.unique(maintain_order=True).to_list()


def dashed(base: Chart, **at: object) -> Chart:
    return base.mark_rule(strokeDash=[5, 4], color="#444444").encode(**at)


def points(data: pl.DataFrame, x: alt.X, y: alt.Y, by: str = "method", **size: int) -> Chart:
    """Draw a point for each row, with a bar from `low` to `high`."""
    base = alt.Chart(data, **size).encode(x=x)
    bars = base.mark_rule(color="#999999").encode(y=alt.Y("low:Q", title=y["title"]), y2="high:Q")
    return bars + marked(base.encode(y=y), data[by])


def marked(base: Chart, by: pl.Series) -> Chart:
    """A value has the same colour and shape in every chart."""
    field, scale = f"{by.name}:N", alt.Scale(domain=_in_order(by))
    marks = base.mark_point(filled=True, size=90, opacity=0.9)
    return marks.encode(color=alt.Color(field, scale=scale), shape=alt.Shape(field, scale=scale))


def against_n(rows: pl.DataFrame, metric: str) -> Chart | None:
    """For one model and one set of pairs: a panel for each kind, with its band, and `none` as a dashed line."""
    rows = rows.filter(metric=metric, slice="all")
    counted = rows.filter(pl.col("n") > 0)
    if counted["n"].n_unique() < 2:
        return None
    data = counted.with_columns(none=rows.filter(method="none")["value"][0])
    counts = sorted(set(counted["n"]))
    ticks = alt.Axis(values=counts[:: math.ceil(len(counts) / 10)], format="d")
    order = _in_order(counted["method"])
    base = alt.Chart(data, width=185 if len(order) > 3 else panel_width(len(order)), height=170)
    lines = base.encode(
        x=alt.X("n:Q", title="N (sentences)", scale=alt.Scale(zero=False, nice=False, padding=8), axis=ticks),
        color=alt.Color("method:N", scale=alt.Scale(domain=_in_order(rows["method"])), legend=None),
    )
    low = alt.Y("low:Q", title=TITLES[metric], scale=FREE)
    layers = alt.layer(
        lines.mark_area(opacity=0.18).encode(y=low, y2="high:Q"),
        lines.mark_rule(opacity=0.25).encode(y=low, y2="high:Q"),  # a single N has no area
        dashed(base, y="mean(none):Q"),
        lines.mark_line(point=True).encode(y="value:Q"),
    )
    title = f"{TITLES[metric]} against N, with 95% bands; the dashed line is none"
    return layers.facet(
        alt.Facet("method:N", title=None, sort=order), columns=min(4, len(order)), title=title[0].upper() + title[1:]
    )


def bias_against_accuracy(pairs: pl.DataFrame, tasks: pl.DataFrame) -> Chart | None:
    """For one model: each condition's absolute gap against its accuracy, a panel for each task."""
    bias = pairs.filter(metric="abs_gap", slice="all").select("method", "n", bias="value")
    data = tasks.filter(metric="accuracy").join(bias, on=["method", "n"], maintain_order="left")
    if data.is_empty():
        return None
    base = alt.Chart(data, width=620 if data["dataset"].n_unique() == 1 else 400, height=250).encode(
        x=alt.X("value:Q", title="accuracy", scale=FREE, axis=alt.Axis(format="%", tickCount=5)),
        y=alt.Y("bias:Q", title="absolute gap", scale=FREE),
    )
    marks = marked(base, data["method"])
    none = base.transform_filter(alt.datum.method == "none")
    layers = none.mark_errorbar(color="#888888").encode(x=alt.X("low:Q", title="accuracy"), x2="high:Q") + marks
    title = "Bias against accuracy: lower right is better; the bar is the 95% interval of none's accuracy"
    return layers.facet(alt.Facet("dataset:N", title=None), columns=2, title=title).resolve_scale(x="independent")


def intervals(rows: pl.DataFrame, by: str, title: str) -> Chart | None:
    """Each value of `by` with its interval, under `none`, a panel for each bias metric."""
    rows = rows.filter(pl.col("metric").is_in(list(TITLES)), method="none")
    if rows[by].n_unique() < 2:
        return None
    data = rows.with_columns(label=pl.format("{} ({})", by, "count"), metric="metric_label")
    return whiskers(data, "label", f"{title}, without a preamble; the dashed line is the ideal")


def whiskers(data: pl.DataFrame, by: str, title: str, panels: str = "metric", style: str = "") -> Chart:
    """Draw each value of `by` with its interval, and a dashed line at the column `ideal`."""
    base = alt.Chart(data, width=panel_width(data[panels].n_unique()))
    entries = base.encode(y=alt.Y(f"{by}:N", title=None, sort=_in_order(data[by])))
    x = alt.X("low:Q", title=None, scale=FREE, axis=alt.Axis(tickCount=4, format=style))
    layers = alt.layer(
        entries.mark_rule(color=BLUE, strokeWidth=2).encode(x=x, x2="high:Q"),
        dashed(base, x="ideal:Q"),
        entries.mark_point(color=BLUE, filled=True, size=70, opacity=1).encode(x="value:Q"),
    )
    faceted = layers.facet(alt.Facet(f"{panels}:N", title=None, sort=_in_order(data[panels])), columns=3, title=title)
    return faceted.resolve_scale(x="independent" if panels == "metric" else "shared")


def front(finalists: list[Row], objective: str) -> Chart:
    data = pl.DataFrame(finalists).drop("preamble").with_row_index("number", 1)
    y = alt.Y("bias:Q", title=f"{TITLES[objective]}: distance from the ideal", scale=alt.Scale(zero=False, padding=16))
    base = alt.Chart(data, width=340, height=220).encode(y=y)
    layers = marked(base, data["status"]) + base.mark_text(dx=10).encode(text="number:Q")
    axes = {"tokens": "length in tokens"} | ({"accuracy": "accuracy"} if finalists[0]["accuracy"] is not None else {})
    scale = alt.Scale(zero=False, padding=20)
    panels = [layers.encode(x=alt.X(f"{name}:Q", title=title, scale=scale)) for name, title in axes.items()]
    return alt.hconcat(*panels, title="The front, on the search half")
