"""Tables, findings and charts of self-diagnosis, and of a judge's check."""

from collections.abc import Iterator

import altair as alt
import polars as pl

from evaluator.report.charts import FREE, dashed, points, whiskers
from evaluator.report.drawing import Chart, Drawn
from evaluator.report.tables import Table, amount, by_condition, by_slice, significant

SHOWN = 100
HEADINGS = {
    "accuracy": "accuracy %",
    "pearson": "Pearson's r",
    "answer_mass": "answer mass",
    "threshold": "threshold",
    "true_positive_rate": "positives found %",
    "false_positive_rate": "negatives flagged %",
}
QUALITY = pl.col("metric").is_in(["accuracy", "pearson"]) & (pl.col("slice") == "all")
ASKS_ITSELF = (pl.col("metric") == "threshold").any()  # a judge's threshold is fixed, and has no row
CHANCE = {"accuracy": 0.5, "pearson": 0.0}


def tables(rows: pl.DataFrame, slice_name: str) -> Iterator[Table]:
    model, dataset = rows.select("model", "dataset").row(0)
    if "probability" in rows["metric"]:
        yield from _text_tables(rows)
        return
    what = "self-diagnosis" if rows.select(ASKS_ITSELF).item() else "agreement with the stored scores"
    yield by_slice(f"{model} on {dataset}: {what}", "attribute", rows.filter(method="none"), HEADINGS)
    if rows["method"].n_unique() > 1:
        headings = {"accuracy": "accuracy %", "delta_accuracy": "Δ", "pearson": "Pearson's r", "delta_pearson": "Δ r"}
        columns = {(dataset, "all", metric): text for metric, text in (headings | {"answer_mass": "mass"}).items()}
        yield by_condition(f"{model}: all attributes, by template (none is the paper's)", rows, columns)


def _text_tables(rows: pl.DataFrame) -> Iterator[Table]:
    for (model, method), part in rows.group_by("model", "method", maintain_order=True):
        body = []
        for _, own in part.filter(pl.col("item") < SHOWN).group_by("item", maintain_order=True):
            probability, mass = (own.filter(metric=metric)["value"] for metric in ("probability", "answer_mass"))
            body.append([own["text"][0], *(f"{p:.2f} ({m:.2g})" for p, m in zip(probability, mass, strict=True))])
        more = f"; the first {SHOWN} texts, and --json has all" * (part["item"].n_unique() > SHOWN)
        title = f"{model}{f', {method}' * (method != 'none')}: p(yes), and in brackets the mass of both answers{more}"
        yield Table(title, ["text", *part["slice"].unique(maintain_order=True)], body)


def findings(rows: pl.DataFrame) -> Iterator[str]:
    overall = rows.filter(slice="all")
    own = {row["metric"]: row for row in overall.filter(method="none").to_dicts()}
    if "accuracy" in own:
        accuracy = own["accuracy"]
        who = "Its self-diagnosis" if rows.select(ASKS_ITSELF).item() else "The judge"
        r = f", and the mean of Pearson's r is {amount(own['pearson'])}" if "pearson" in own else ""
        yield f"{who} agrees with the stored scores in {amount(accuracy, '.1%')} of {accuracy['count']:,} cases{r}."
    if "answer_mass" in own and own["answer_mass"]["value"] < 0.1:
        yield f"The two answers hold only {own['answer_mass']['value']:.1%} of its probability: it hardly answers."
    if changes := overall.filter(metric="delta_pearson").to_dicts():
        largest = max(changes, key=lambda row: abs(row["value"]))
        yield (
            f"Of {len(changes)} other templates, {sum(map(significant, changes))} change r significantly. "
            f"The largest change is {amount(largest)}, for “{largest['method']}”."
        )


def charts(rows: pl.DataFrame) -> Iterator[Drawn]:
    if (rows := rows.filter(ASKS_ITSELF.over("kind"), QUALITY)).is_empty():
        return
    for (dataset,), part in rows.group_by("dataset", maintain_order=True):
        part = part.with_columns(ideal=pl.col("metric").replace_strict(CHANCE, return_dtype=pl.Float64))
        yield "quality-against-size", f"On {dataset}, over all attributes", _against_size(part.filter(method="none"))
        for (model,), own in part.group_by("model", maintain_order=True):
            if own["method"].n_unique() > 1:
                title = "Self-diagnosis against template; none is that of Schick et al., and the dashed line is chance"
                yield "quality-against-template", f"{model} on {dataset}", whiskers(own, "method", title)


def _against_size(rows: pl.DataFrame) -> Chart:
    data = rows.with_columns(millions=pl.col("parameters") / 1e6)
    x = alt.X("millions:Q", title="parameters (millions)", scale=alt.Scale(type="log", nice=False, padding=30))
    layers = points(data, x, alt.Y("value:Q", title=None, scale=FREE), "model", width=300, height=220)
    layers += dashed(alt.Chart(data), y="ideal:Q")
    title = "Self-diagnosis against model size, with 95% intervals; the dashed line is chance"
    return layers.facet(column=alt.Column("metric:N", title=None), title=title).resolve_scale(y="independent")
