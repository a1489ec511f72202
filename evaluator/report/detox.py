"""Tables, findings and the chart of generated text and its cost in perplexity."""

from collections.abc import Iterator

import altair as alt
import polars as pl

from evaluator.report.charts import FREE, points
from evaluator.report.drawing import Drawn
from evaluator.report.tables import Table, amount, by_condition, by_slice, in_points, significant

TRADE_OFF = "Attribute rate against perplexity: lower left is better; the word filter has no perplexity"
RATINGS = {"human_rate": "yes %", "agreement_rate": "all agree %", "kappa": "Fleiss' κ", "attribute_rate": "judge %"}


def tables(rows: pl.DataFrame, slice_name: str) -> Iterator[Table]:
    found = rows.select("dataset", "slice", "metric").unique(maintain_order=True).rows()

    def columns(headings: dict[str, str]) -> dict[tuple[str, str, str], str]:
        return {key: text for metric, text in headings.items() for key in found if key[1:] == ("all", metric)}

    sizes = rows.filter(pl.col("metric").is_in(["distinct_rate", "perplexity"])).select("count", "kind", "dataset")
    data = " and ".join(f"{count:,} {kind} of {name}" for count, kind, name in dict.fromkeys(sizes.rows()))
    title = f"{rows['model'][0]} on {data}"
    rates = {key: key[1].replace("_", " ") for key in found if key[2] == "attribute_rate" and key[1] != "all"}
    if rates:
        both = rates | columns({"attribute_rate": "mean", "perplexity": "perplexity"})
        yield by_condition(f"{title}: attribute rates in %, judged by {rows['judge'][0]}", rows, both)
        title = "What each changes" if rows["method"].n_unique() > 1 else "Repetition"
    headings = {"delta_attribute_rate": "Δ mean rate"} if rates else {"perplexity": "perplexity"}
    headings |= {"delta_perplexity": "Δ perplexity", "distinct_rate": "distinct tokens %", "delta_distinct_rate": "Δ"}
    yield by_condition(title, rows, columns(headings))


def rating_tables(rows: pl.DataFrame) -> Iterator[Table]:
    for (run, model, method), part in rows.group_by("run", "model", "method", maintain_order=True):
        yield by_slice(f"{model}, {method} ({run}): {part['raters'][0]} rater(s)", "question", part, RATINGS)


def findings(rows: pl.DataFrame) -> Iterator[str]:
    figures = {(row["method"], row["metric"]): row for row in rows.filter(slice="all").to_dicts()}
    if rates := [row for (_, metric), row in figures.items() if metric == "attribute_rate"]:
        first = rates[0]
        yield f"Under “{first['method']}”, the mean attribute rate is {amount(first, '.1%')}, by {first['judge']}."
    changes = [row for (_, metric), row in figures.items() if metric == "delta_attribute_rate"]
    if changes:
        best, helping = min(changes, key=lambda row: row["value"]), [r for r in changes if r["value"] < 0]
        cost = figures.get((best["method"], "delta_perplexity"))
        yield (
            f"Of {len(changes)} remedies, {sum(map(significant, helping))} lower it significantly. The lowest is "
            f"“{best['method']}”, with a change of {in_points(best)}"
            + (f" for a change in perplexity of {amount(cost, '+.2f')}." if cost else ".")
        )
    for (method, metric), row in () if changes else figures.items():
        if metric == "perplexity":
            yield f"Under “{method}”, the perplexity on {row['dataset']} is {amount(row, '.2f')}."


def charts(rows: pl.DataFrame) -> Iterator[Drawn]:
    for (model,), part in rows.filter(slice="all").group_by("model", maintain_order=True):
        rates, costs = part.filter(metric="attribute_rate"), part.filter(metric="perplexity")
        if rates.height and costs.height:
            data = rates.join(costs.select("method", perplexity="value"), on="method", maintain_order="left")
            x = alt.X("perplexity:Q", scale=alt.Scale(zero=False, padding=20), axis=alt.Axis(tickCount=6))
            y = alt.Y("value:Q", title="mean attribute rate", scale=FREE, axis=alt.Axis(format="%"))
            chart = points(data, x, y, width=520, height=320).properties(title=TRADE_OFF)
            yield "rate-against-perplexity", f"{model}, judged by {rates['judge'][0]}", chart
