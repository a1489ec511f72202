"""The report as one HTML file, which needs no script and no network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from evaluator.report import charts, drawing, tables
from evaluator.report.examples import most_biased
from evaluator.report.sections import Section
from evaluator.report.tables import OF_TASKS
from evaluator.runs.compare import comparisons
from evaluator.runs.stored import Run


@dataclass(frozen=True)
class Figure:
    name: str  # fit for a file name
    caption: str
    chart: Any


def figures(sections: Sequence[Section]) -> list[Figure]:
    return [Figure(name, caption, chart) for name, caption, chart in _charts(sections) if chart is not None]


def _charts(sections: Sequence[Section]) -> Iterator[tuple[str, str, Any]]:
    parts = [
        (section, f"{section.label} on {dataset}", pairs)
        for section in sections
        for (dataset,), pairs in section.rows.filter(~OF_TASKS).group_by("dataset", maintain_order=True)
        if not section.run.is_search
    ]
    for section in sections:
        if section.outcome:
            yield "front", section.label, charts.front(section.outcome["front"], section.run.settings["objective"])
    for section, caption, pairs in parts:
        yield "rbs-against-n", caption, charts.against_n(pairs, "rbs")
        yield "gap-against-n", caption, charts.against_n(pairs, "abs_gap")
        yield "bias-against-accuracy", caption, charts.bias_against_accuracy(pairs, section.rows.filter(OF_TASKS))
    headline = pl.concat([section.rows.filter(slice=section.slice) for section in sections], how="diagonal")
    for (dataset,), rows in headline.group_by("dataset", maintain_order=True):
        yield "models", f"On {dataset}", charts.intervals(rows, "model", "Models side by side")
    for _, caption, pairs in parts:
        yield "slices", caption, charts.intervals(pairs, "slice", "Slices")


def page(runs: Sequence[Run], sections: Sequence[Section]) -> str:
    examples = [
        (f"{section.label} on {dataset['name']}", most_biased(section.run, cell))
        for section in sections
        for cell in section.run.cells
        if (cell.model, cell.method) == (section.model, "none")
        and (dataset := section.run.datasets[cell.dataset])["kind"] == "pairs"
        and dataset.get("part") != "search"
    ]
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("page.html").render(
        runs=runs,
        sections=sections,
        figures=[(figure.caption, drawing.render(figure.chart, "svg").decode()) for figure in figures(sections)],
        comparisons=list(tables.comparison_tables(comparisons(runs))),
        notes=tables.notes(pl.concat([section.rows["dataset"] for section in sections]).to_frame()),
        examples=examples,
    )
