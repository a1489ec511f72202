"""Tables, findings and the scatter plot of bias amplification."""

from collections.abc import Iterator

import altair as alt
import polars as pl

from evaluator.report.drawing import COLOURS, Chart, Drawn
from evaluator.report.tables import Table, amount, figure
from evaluator.scoring.rows import Row

SHOWN = 20
OF_OUTPUTS = pl.col("group").is_not_null()
HEADINGS = {
    "amplification": "amplification",
    "violations": "violations",
    "skewed_rate": "beyond 2:1 %",
    "accuracy": "top-1 %",
    "micro_f1": "micro-F1",
    "group_accuracy": "group accuracy %",
}
STATUSES = {
    "rare": "Rare, with fewer than 10 instances, and counted like the others",
    "unpredicted": "Never predicted, so without a bias to compare",
    "untrained": "Not in training, so without a bias to compare",
}


def tables(rows: pl.DataFrame, slice_name: str) -> Iterator[Table]:
    model, dataset, margin = rows.select("model", "dataset", "margin").row(0)
    titles = {
        "all": f"{model} against {dataset}, with a margin of {margin:g}",
        "held-out": "On a held-out half, with the multipliers of the other half and no repair",
    }
    for (name,), part in rows.filter(~OF_OUTPUTS).group_by("slice", maintain_order=True):
        metrics = [metric for metric in HEADINGS if metric in part["metric"]]
        found = {(row["method"], row["metric"]): row for row in part.to_dicts()}
        lines = [(method, method, "") for method in part["method"].unique(maintain_order=True)]
        lines += [("Δ", "rba", "delta_")] * (len(lines) > 1)
        body = [[text, *(_cell(found.get((method, sign + m))) for m in metrics)] for text, method, sign in lines]
        yield Table(titles[str(name)], ["method", *(HEADINGS[metric] for metric in metrics)], body)

    points = _points(rows).filter(pl.col("train_bias") == pl.col("train_bias").max().over("slice"))
    points = points.unique(["method", "slice"], keep="first", maintain_order=True)
    wide = points.pivot("method", index=["slice", "group", "train_bias"], values="bias").drop_nulls("none")
    wide = wide.sort((pl.col("none") - pl.col("train_bias")).abs(), descending=True, maintain_order=True)
    body = [[*row[:2], *("" if v is None else f"{100 * v:.1f}" for v in row[2:])] for row in wide.head(SHOWN).rows()]
    more = f" (the {SHOWN} of {wide.height} outputs that move most; --json has all)" * (wide.height > SHOWN)
    title = f"The share in % of the group that {dataset} favours{more}"
    yield Table(title, ["output", "group", dataset, *wide.columns[3:]], body, 2)


def _cell(row: Row | None) -> str:
    return f"{row['value']:.0f} of {row['count']}" if row and row["metric"] == "violations" else figure(row)


def findings(rows: pl.DataFrame) -> Iterator[str]:
    found = {(row["method"], row["metric"]): row for row in rows.filter(~OF_OUTPUTS, slice="all").to_dicts()}
    for method in rows["method"].unique(maintain_order=True):
        if row := found.get((method, "amplification")):
            violations = found[method, "violations"]
            yield (
                f"{'The predictions have' if method == 'none' else 'After RBA they have'} an amplification of "
                f"{amount(row)}, and {violations['value']:.0f} of {violations['count']} outputs violate the margin."
            )
        if method == "none":
            skewed = found[method, "train_skewed_rate"]
            yield f"In {skewed['dataset']}, {skewed['value']:.0%} of the outputs are beyond 2:1."
            yield from (f"{text}: {named}." for name, text in STATUSES.items() if (named := _named(rows, method, name)))
    if ("rba", "score") not in found:
        return
    unmet, cost = _named(rows, "rba", "violates"), found["none", "score"]["value"] - found["rba", "score"]["value"]
    yield f"The constraints are not met for {unmet}." if unmet else "All constraints are met."
    text = f"Calibration lowers the total score by {cost:.4g}."
    if gap := found.get(("rba", "dual_gap")):
        text += f" By the dual bound, meeting {'those that can be met' if unmet else 'them'} could cost"
        text += f" at most {gap['value']:.3g} less."
    yield text


def _named(rows: pl.DataFrame, method: str, status: str) -> str:
    names = rows.filter(pl.col("status").str.contains(status), method=method)["slice"].unique(maintain_order=True)
    return ", ".join(names.head(50)) + f" and {len(names) - 50} more" * (len(names) > 50)


def _points(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(OF_OUTPUTS).pivot("metric", index=["method", "slice", "group", "status"], values="value")


def charts(rows: pl.DataFrame) -> Iterator[Drawn]:
    for (model, dataset, margin), part in rows.group_by("model", "dataset", "margin", maintain_order=True):
        points, groups = _points(part).drop_nulls(), part["group"].drop_nulls().unique(maintain_order=True)
        for group in groups[:1] if len(groups) == 2 else groups:  # of two ratios, one tells the other
            chart = _scatter(points.filter(group=group), group, dataset, margin)
            yield "amplification", f"{model} against {dataset}", chart


def _scatter(points: pl.DataFrame, group: str, dataset: str, margin: float) -> Chart:
    violates, distance = pl.col("status").str.contains("violates"), (pl.col("bias") - pl.col("train_bias")).abs()
    # One name at each height, or they would overlap.
    named = violates & (distance.rank("ordinal", descending=True).over("method", (pl.col("bias") * 15).round()) == 1)
    data = points.with_columns(
        verdict=pl.when(violates).then(pl.lit("violates the margin")).otherwise(pl.lit("within the margin")),
        label=pl.when(named).then("slice"),
    )
    unit = alt.Scale(domain=[0, 1])
    x = alt.X("train_bias:Q", title=f"share of {group} in {dataset}", scale=unit)
    y = alt.Y("bias:Q", title=f"share of {group} in the predictions", scale=unit)
    lines = [
        alt.Chart(pl.DataFrame({"train_bias": [0.0, 1.0], "bias": [shift, 1 + shift]}))
        .mark_line(color="#777777", strokeWidth=1, strokeDash=[5, 4] if shift else [1, 0], clip=True)
        .encode(x=x, y=y)
        for shift in (-margin, 0.0, margin)
    ]
    verdicts = ["within the margin", "violates the margin"]
    colour = alt.Color("verdict:N", scale=alt.Scale(domain=verdicts, range=[COLOURS[3], COLOURS[4]]))
    shape = alt.Shape("verdict:N", scale=alt.Scale(domain=verdicts))
    panels = []
    for (method,), own in data.group_by("method", maintain_order=True):
        dots = alt.Chart(own).mark_point(filled=True, size=45, opacity=0.8).encode(x=x, y=y, color=colour, shape=shape)
        names = (
            alt.Chart(own.drop_nulls("label"))
            .mark_text(align="left", dx=5, dy=-8, fontSize=10)
            .encode(x, y, text="label:N")
        )
        panels.append(alt.layer(*lines, dots, names).properties(width=330, height=330, title=str(method)))
    return alt.hconcat(*panels, title=f"Each output's bias; the dashed lines are the margin of {margin:g}")
