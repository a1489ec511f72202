"""The report as one HTML file, which needs no script and no network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from evaluator.report import charts, drawing, tables, views
from evaluator.report.examples import most_biased
from evaluator.report.sections import Section
from evaluator.runs.compare import comparisons
from evaluator.runs.stored import Run


@dataclass(frozen=True)
class Figure:
    name: str  # fit for a file name
    caption: str
    chart: Any


def figures(sections: Sequence[Section]) -> list[Figure]:
    fronts = [
        Figure("front", section.label, charts.front(section.outcome["front"], section.run.settings["objective"]))
        for section in sections
        if section.outcome and section.outcome["front"]
    ]
    return fronts + [Figure(*each) for each in views.all_charts(_rows(sections))]


def _rows(sections: Sequence[Section]) -> pl.DataFrame:
    return pl.concat([section.rows for section in sections], how="diagonal_relaxed")


def page(runs: Sequence[Run], sections: Sequence[Section]) -> str:
    examples = [
        (f"{section.label} on {dataset['name']}", most_biased(section.run, cell))
        for section in sections
        for cell in section.run.cells
        if cell.model == section.model
        and cell.is_baseline
        and (dataset := section.run.datasets[cell.dataset])["kind"] == "pairs"
        and dataset.get("part") != "search"
    ]
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("page.html").render(
        runs=runs,
        sections=sections,
        figures=[(figure.caption, drawing.render(figure.chart, "svg").decode()) for figure in figures(sections)],
        comparisons=list(tables.comparison_tables(comparisons(runs))),
        notes=tables.notes(_rows(sections)),
        examples=examples,
    )
