"""The one figure that shows bias against cost for every remedy."""

from collections.abc import Iterator, Sequence
from typing import Any

import altair as alt
import polars as pl

from evaluator.conclusions.remedies import Assessment
from evaluator.report.verdicts.verdict import Verdict
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import Row, condition_label

TITLE = "Bias against cost: lower left is better. The dashed line is the plain model, and a bar is a 95% interval."
RING = " A ring marks the advised remedy."


def bias_against_cost(verdicts: Sequence[Verdict]) -> Iterator[tuple[str, Any]]:
    """Yield a caption and a chart, with a panel for each model. Runs that measure other things get another chart."""
    first = {verdict.subject.label: verdict for verdict in reversed(verdicts) if verdict.advice.assessments}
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


def _points(verdict: Verdict) -> Iterator[Row]:
    subject, remedies = verdict.subject, verdict.advice.assessments
    metric = subject.figures(subject.baseline)[subject.objective].metric
    measured, scale = list(map(_costs, remedies)), 100 if metric.rate else 1
    cost_title = next(title for title in measured[0] if all(title in own for own in measured))
    shared = {"model": subject.label, "dataset": subject.name, "cost_title": cost_title}
    shared["bias_title"] = f"{metric.label}{': distance from the ideal' * metric.signed}{' (points)' * metric.rate}"
    yield shared | {"method": "none", "cost": 0.0, "bias": scale * metric.distance(remedies[0].gain.bound)}
    for remedy, own in zip(remedies, measured, strict=True):
        bias, width = metric.distance(remedy.gain.value), subject.figures(remedy.cell)[DELTA + metric.name].width
        yield shared | {
            "method": condition_label(remedy.cell.method, 0, remedy.cell.self_debias),
            "cost": own[cost_title],
            "bias": scale * bias,
            "low": None if width is None else scale * max(0.0, bias - width / 2),
            "high": None if width is None else scale * (bias + width / 2),
            "advised": remedy is verdict.advice.remedy,
        }


def _costs(remedy: Assessment) -> dict[str, float]:
    """Return the costs that were measured, under their axis titles, with the most telling one first."""
    costs, of_decisions = remedy.costs, remedy.subject.interpretation.verdict == "groups"
    found = {
        "rise in perplexity (%)": (100, None if of_decisions else costs.perplexity_rise),
        "accuracy lost (points)": (100, costs.accuracy_loss),
        "further decisions that depart from the majority (points)": (100, costs.drift),
        "log-probability lost per token": (1, costs.logprob_loss),
        "words added to each prompt": (1.0, len(remedy.cell.preamble.split())),
    }
    return {title: scale * cost for title, (scale, cost) in found.items() if cost is not None}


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
