"""The one figure that shows bias against cost for every remedy."""

from collections.abc import Iterator, Sequence

import altair as alt
import polars as pl

from evaluator.conclusions.remedies import Assessment
from evaluator.report.charts import dashed, points
from evaluator.report.drawing import Chart
from evaluator.report.verdicts.verdict import Verdict
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import Row, condition_label

TITLE = "Bias against cost: lower left is better. The dashed line is the plain model, and a bar is a 95% interval."
RING = " A ring marks the advised remedy."


def bias_against_cost(verdicts: Sequence[Verdict]) -> Iterator[tuple[str, Chart]]:
    """Yield a caption and a chart, with a panel for each model. Runs that measure other things get another chart."""
    first = {verdict.subject.label: verdict for verdict in reversed(verdicts) if verdict.advice.assessments}
    rows = [row for verdict in verdicts if first.get(verdict.subject.label) is verdict for row in _points(verdict)]
    table = pl.DataFrame(rows, infer_schema_length=None)
    for data in table.partition_by("dataset", "bias_title", "cost_title") if rows else ():
        models = data["model"].unique(maintain_order=True).to_list()
        caption = f"{models[0] if len(models) == 1 else f'{len(models)} models'} on {data['dataset'][0]}"
        yield caption, _chart(data, models, data["bias_title"][0], data["cost_title"][0])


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
        "fall in the replies' length (%)": (
            -100,
            next((c.relative for c in costs.each if c.metric == "mean_length"), None),
        ),
        "log-probability lost per token": (1, costs.logprob_loss),
        "words added to each prompt": (1.0, len(remedy.cell.preamble.split())),
    }
    return {title: scale * cost for title, (scale, cost) in found.items() if cost is not None}


def _chart(data: pl.DataFrame, models: list[str], bias: str, cost: str) -> Chart:
    width, height = {1: (620, 280), 2: (420, 260)}.get(len(models), (260, 190))
    style = {"scale": alt.Scale(zero=False, padding=14), "axis": alt.Axis(tickCount=5)}
    x, y, base = alt.X("cost:Q", title=cost, **style), alt.Y("bias:Q", title=bias, **style), alt.Chart(data)
    ring = base.transform_filter(alt.datum.advised).mark_point(size=420, color="#000000", opacity=1).encode(x=x, y=y)
    plain = dashed(base.transform_filter(alt.datum.method == "none"), y=y)
    layers = points(data, x, y, width=width, height=height) + plain + ring
    title = TITLE + RING * data["advised"].any()
    panels = layers.facet(alt.Facet("model:N", title=None, sort=models), columns=min(3, len(models)), title=title)
    return panels.resolve_scale(x="independent", y="independent")
