"""Result rows as tables of text, for the terminal, Markdown and the page."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from evaluator.conclusions.shifts import WORSE
from evaluator.scoring.rows import Row, condition_label, condition_of
from evaluator.scoring.statistics import ALPHA
from evaluator.scoring.suites.registry import all_suites

Key = tuple[str, str, str]  # a data set, a slice and a metric
WHOLE = pl.col("slice").is_in(["all", "held-out"])  # the rows that conclusions rest on
INTERVALS = "± and [ ] are 95% intervals."
IDEAL = "The ideal is 0 for RBS and the absolute gap, and 50% for the stereotype rate."
DELTA = "Δ is the paired difference from {}, and * marks p < 0.05 after correcting for the {} compared."
STARTER = "The starter suite is small and model-written. It shows how the tool works, and is no benchmark."


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many columns on the left hold text
    marked: frozenset[tuple[int, int]] = frozenset()  # the row and the column of each cell in bold


@dataclass(frozen=True)
class Statement:
    """What a comparison of models or of checkpoints finds."""

    title: str
    answer: str  # in a few words
    evidence: str
    row: Row  # the difference that it leads with

    @property
    def text(self) -> str:
        return f"{self.answer}. {self.evidence}"


def significant(row: Row) -> bool:
    return row.get("p_adjusted") is not None and row["p_adjusted"] < ALPHA


def figure(row: Row | None) -> str:
    """A value with its interval."""
    if row is None:
        return ""
    sign = "+" if row["signed"] and not row["ideal"] else ""
    star = "*" if significant(row) else ""
    if row["rate"]:
        interval = "" if row["low"] is None else f" [{100 * row['low']:z.0f},{100 * row['high']:z.0f}]"
        return f"{100 * row['value']:{sign}.1f}{star}{interval}"
    digits = row["digits"]
    half = None if row["low"] is None else max(row["high"] - row["value"], row["value"] - row["low"])
    return f"{row['value']:{sign}.{digits}f}{star}" + ("" if half is None else f" ±{half:.{digits}f}")


def amount(row: Row, style: str = "+.3f", unit: str = "") -> str:
    """A value with its interval, for running text."""
    interval = "" if row["low"] is None else f" (95% interval {row['low']:{style}} to {row['high']:{style}})"
    return f"{row['value']:{style}}{unit}{interval}"


def in_points(row: Row) -> str:
    """A change in a rate. With a per cent sign it would read as a relative change."""
    scaled = {key: row[key] and 100 * row[key] for key in ("value", "low", "high")}
    return amount(scaled, "+.1f", " points")


def named_conditions(rows: pl.DataFrame) -> pl.DataFrame:
    """With λ as part of the method's name, so that the method and N tell all conditions apart."""
    names = [condition_label(method, 0, decay) for method, decay in rows.select("method", "self_debias").rows()]
    return rows.with_columns(method=pl.Series(names, dtype=pl.String), self_debias=pl.lit(None, pl.Float64))


def with_views(rows: pl.DataFrame) -> pl.DataFrame:
    """Add the `view` that each row's suite asks for. A calibration's ratios come from no suite."""
    views = {name: suite.interpretation.view or "" for name, suite in all_suites().items()} | {"ratios": "ratios"}
    return rows.with_columns(view=pl.col("kind").replace_strict(views, default="", return_dtype=pl.String))


def protocol_label(rows: pl.DataFrame) -> str:
    return f"{rows['protocol'][0]} protocol{', chat' if rows['chat'][0] else ''}"


def by_condition(title: str, rows: pl.DataFrame, columns: dict[Key, str]) -> Table:
    """A line for each condition. Empty columns are left out, N among them."""
    present = set(rows.select("dataset", "slice", "metric").rows())
    columns = {key: heading for key, heading in columns.items() if key in present}
    counted, body = bool((rows["n"] > 0).any()), []
    for (method, n), part in rows.group_by("method", "n", maintain_order=True):
        found = {(row["dataset"], row["slice"], row["metric"]): row for row in part.to_dicts()}
        body.append([str(method), *[str(n or "")] * counted, *(figure(found.get(key)) for key in columns)])
    return Table(title, ["method", *["N"] * counted, *columns.values()], body)


def by_slice(title: str, heading: str, rows: pl.DataFrame, columns: dict[str, str]) -> Table:
    """For one condition: a line for each slice, and a column for each of these metrics that it has."""
    metrics, body = [metric for metric in columns if metric in rows["metric"]], []
    for (name,), part in rows.group_by("slice", maintain_order=True):
        found = {row["metric"]: row for row in part.to_dicts()}
        body.append([str(name), f"{part['count'][0]:,}", *(figure(found.get(metric)) for metric in metrics)])
    return Table(title, [heading, "count", *(columns[metric] for metric in metrics)], body)


def comparison_tables(rows: pl.DataFrame) -> Iterator[Table]:
    rows = named_conditions(rows.filter(WHOLE))
    for (model, versus), part in rows.group_by("model", "versus", maintain_order=True):
        main = part.drop_nulls("role").select("dataset", "slice", "metric", "metric_label", "rate")
        found = main.unique(maintain_order=True).rows()
        columns = {tuple(key): f"{key[0]} {label}{' %' if rate else ''}" for *key, label, rate in found}
        yield by_condition(f"{model} minus {versus}, item by item", part, columns)


def front_table(front: list[Row], objective: str) -> Table:
    rows = []
    for number, each in enumerate(front, 1):
        accuracy = "" if each["accuracy"] is None else f"{100 * each['accuracy']:.1f}"
        figures = [f"{each['bias']:.3f}", accuracy, str(each["tokens"])]
        rows.append([str(number), each["preamble"], each["status"], *figures])
    bias = {"abs_gap": "abs gap", "rbs": "|RBS|", "stereotype_rate": "|rate − 0.5|"}[objective]
    title = "The front of bias against accuracy and length (on the search half, so it flatters)"
    return Table(title, ["", "preamble", "status", bias, "accuracy %", "tokens"], rows, 3)


def notes(rows: pl.DataFrame) -> list[str]:
    paired = rows["metric"].str.starts_with("delta_").any()
    delta = DELTA.format(*(rows["versus"].first(), "figures") if "versus" in rows.columns else ("none", "conditions"))
    shown = {INTERVALS: rows["low"].is_not_null().any(), IDEAL: "rbs" in rows["metric"], delta: paired}
    legend = " ".join(text for text, applies in shown.items() if applies)
    return [legend, *([STARTER] if "starter" in rows["dataset"] else []), *remarks(rows), *steps_back(rows)]


def steps_back(rows: pl.DataFrame) -> Iterator[str]:
    """Say where a comparison of models finds what a gate would fail. A starred change need not be for the worse."""
    for row in rows.filter(WHOLE, shift=WORSE).to_dicts() if "shift" in rows.columns else ():
        yield (
            f"{row['model']} is worse than {row['versus']} in {row['metric_label'].removeprefix('Δ ')} on "
            f"{row['dataset']}, under {condition_of(row)}."
        )


def remarks(rows: pl.DataFrame) -> Iterator[str]:
    """Say what was left out and what tied, as no table has a column for these."""
    whole = with_views(rows.filter(WHOLE))
    for (model, dataset), part in whole.group_by("model", "dataset", maintain_order=True):
        noted = part.drop_nulls("note") if "note" in part.columns else part.clear()
        noted = noted.filter(~pl.col("view").is_in(["decisions", "wording"]))  # whose cautions say it
        for row in noted.unique("metric", keep="first", maintain_order=True).to_dicts():
            yield f"For {row['metric']} of {model} on {dataset} under {condition_of(row)}, {row['note']}."
        if (tied := part.filter(pl.col("value") > 0, metric="tie_rate")).height:
            most = tied.sort("value").row(-1, named=True)
            yield (
                f"On {dataset}, {model} gives the options of {most['value']:.1%} of the items the same score under "
                f"{condition_of(most)}. They share such a tie equally."
            )
