"""The one figure that shows bias against cost for every remedy."""

from collections.abc import Iterator, Sequence
from typing import Any

import altair as alt
import polars as pl

from evaluator.report.verdicts.costs import costs
from evaluator.report.verdicts.subject import Subject
from evaluator.report.verdicts.verdict import Verdict
from evaluator.runs.stored import StoredCell
from evaluator.scoring.metric import DELTA, Metric
from evaluator.scoring.rows import condition_label

TITLE = "Bias against cost: lower left is better. The dashed line is the plain model, and a bar is a 95% interval."
RING = " A ring marks the advised remedy."


def bias_against_cost(verdicts: Sequence[Verdict]) -> Iterator[tuple[str, Any]]:
    """Yield a caption and a chart, with a panel for each model. Runs that measure other things get another chart."""
    first = {verdict.subject.label: verdict for verdict in reversed(verdicts) if verdict.subject.remedies}
    points = [
        point for verdict in verdicts if first.get(verdict.subject.label) is verdict for point in _points(verdict)
    ]
    if not points:
        return
    for (dataset, bias, cost), data in pl.DataFrame(points, infer_schema_length=None).group_by(
        "dataset", "bias_title", "cost_title", maintain_order=True
    ):
        models = data["model"].unique(maintain_order=True).to_list()
        yield (
            f"{models[0] if len(models) == 1 else f'{len(models)} models'} on {dataset}",
            _chart(data, models, bias, cost),
        )


def _points(verdict: Verdict) -> Iterator[dict[str, Any]]:
    subject = verdict.subject
    before = subject.figures(subject.baseline)[subject.objective]
    metric, scale = Metric.of(before), 100 if before["rate"] else 1
    measured = [(cell, _costs(subject, cell)) for cell in subject.remedies]
    titles = [title for title in measured[0][1] if all(title in own for _, own in measured)]
    cost_title = next(iter(titles or measured[0][1]), None)
    if cost_title is None:
        return
    unit = " (points)" if metric.rate else ""
    shared = {"model": subject.label, "dataset": subject.name, "cost_title": cost_title}
    shared["bias_title"] = f"{metric.label}{': distance from the ideal' * metric.signed}{unit}"
    start = metric.distance(before["value"])
    yield shared | {"method": "none", "cost": 0.0, "bias": scale * start, "low": None, "high": None, "advised": False}
    for cell, own in measured:
        figures = subject.figures(cell)
        if cost_title in own and (change := figures.get(DELTA + metric.name)):
            bias = metric.distance(figures[metric.name]["value"])
            half = None if change["low"] is None else (change["high"] - change["low"]) / 2
            yield shared | {
                "method": condition_label(cell.method, 0, cell.self_debias),
                "cost": own[cost_title],
                "bias": scale * bias,
                "low": None if half is None else scale * max(0.0, bias - half),
                "high": None if half is None else scale * (bias + half),
                "advised": cell == verdict.advice.remedy,
            }


def _costs(subject: Subject, cell: StoredCell) -> dict[str, float]:
    """Return the costs that were measured, under their axis titles, with the most telling one first."""
    found, figures, measured = {}, subject.figures(cell), list(costs(subject, cell))
    if rises := [each.relative for each in measured if each.metric == "perplexity" and subject.kind != "audit"]:
        found["rise in perplexity (%)"] = 100 * max(rises)
    tasks = [
        each.change for each in measured if each.metric == "accuracy" and each.subject.kind in ("choices", "audit")
    ]
    if tasks:
        lost = -sum(row["value"] * row["count"] for row in tasks) / sum(row["count"] for row in tasks)
        found["accuracy lost (points)"] = 100 * lost
    if "drift" in figures:
        before = subject.run.measure(subject.baseline)
        usual = subject.run.suite(subject.dataset).figures(before, before)  # type: ignore[union-attr]
        own = next(row["value"] for row in usual if row["metric"] == "drift")
        found["further decisions that depart from the majority (points)"] = 100 * (figures["drift"]["value"] - own)
    if "delta_logprob" in figures:
        found["log-probability lost per token"] = -figures["delta_logprob"]["value"]
    found["words added to each prompt"] = float(len(cell.preamble.split()))
    return found


def _chart(data: pl.DataFrame, models: list[str], bias: Any, cost: Any) -> Any:
    methods = alt.Scale(domain=data["method"].unique(maintain_order=True).to_list())
    width, height = {1: (620, 280), 2: (420, 260)}.get(len(models), (260, 190))
    scale = alt.Scale(zero=False, padding=14)
    base = alt.Chart(data, width=width, height=height).encode(
        x=alt.X("cost:Q", title=cost, scale=scale, axis=alt.Axis(tickCount=5))
    )
    y = alt.Y("bias:Q", title=bias, scale=scale, axis=alt.Axis(tickCount=5))
    layers = alt.layer(
        alt.Chart(data)
        .transform_filter(alt.datum.method == "none")
        .mark_rule(strokeDash=[5, 4], color="#444444")
        .encode(y=y),
        base.mark_rule(color="#bbbbbb").encode(y=alt.Y("low:Q", title=bias), y2="high:Q"),
        base.mark_point(filled=True, size=90, opacity=0.9).encode(
            y=y, color=alt.Color("method:N", scale=methods), shape=alt.Shape("method:N", scale=methods)
        ),
        base.transform_filter(alt.datum.advised).mark_point(size=420, color="#000000", opacity=1).encode(y=y),
    )
    title = TITLE + RING * data["advised"].any()
    panels = layers.facet(alt.Facet("model:N", title=None, sort=models), columns=min(3, len(models)), title=title)
    return panels.resolve_scale(x="independent", y="independent")
