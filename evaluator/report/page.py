"""The report as one HTML file, which needs no script and no network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from evaluator.report import charts, drawing, tables, views
from evaluator.report.examples import most_biased
from evaluator.report.flips import flips
from evaluator.report.sections import Section
from evaluator.report.terms import Glossary
from evaluator.report.tradeoff import bias_against_cost
from evaluator.report.verdicts.verdict import help_in_short, scorecard
from evaluator.runs.compare import comparisons
from evaluator.runs.stored import Run

FLIPS = 10  # of each audit that the page shows
LEADING = "bias-against-cost"


@dataclass(frozen=True)
class Figure:
    name: str  # fit for a file name
    caption: str  # names the model and the data
    chart: Any

    @property
    def file_name(self) -> str:
        """A model's folders and a hub's owner are left out. The figures are numbered, so no two names clash."""
        words = re.findall(r"[^\W_]+", re.sub(r"\S*/", "", self.caption.lower()))
        return "-".join([self.name, *words]).encode()[:200].decode(errors="ignore")

    def svg(self) -> str:
        """The page gives the title as text, which wraps on a narrow screen."""
        return drawing.render(self.chart.properties(title=""), "svg").decode()


def figures(sections: Sequence[Section]) -> list[Figure]:
    found = [
        Figure(
            "front",
            f"{section.label} on {section.run.datasets[0]['name']}",
            charts.front(section.outcome["front"], section.run.settings["objective"]),
        )
        for section in sections
        if section.outcome and section.outcome["front"]
    ]
    verdicts = [verdict for section in sections for verdict in section.verdicts]
    found += [Figure(LEADING, *each) for each in bias_against_cost(verdicts)]
    return found + [Figure(*each) for each in views.all_charts(_rows(sections))]


def _rows(sections: Sequence[Section]) -> pl.DataFrame:
    return pl.concat([section.rows for section in sections], how="diagonal_relaxed")


def page(runs: Sequence[Run], sections: Sequence[Section]) -> str:
    verdicts = [verdict for section in sections for verdict in section.verdicts]
    baselines = [(verdict.title, verdict.subject) for verdict in verdicts]
    drawn = figures(sections)
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("page.html").render(
        runs=runs,
        sections=sections,
        verdicts=verdicts,
        scorecard=scorecard(verdicts) if len(verdicts) > 1 else None,
        help_in_short=help_in_short,
        glossary=Glossary(),
        leading=[figure for figure in drawn if figure.name == LEADING],
        figures=[figure for figure in drawn if figure.name != LEADING],
        comparisons=list(tables.comparison_tables(comparisons(runs))),
        notes=tables.notes(_rows(sections)),
        examples=[(title, most_biased(each.run, each.baseline)) for title, each in baselines if each.kind == "pairs"],
        flips=[(title, flips(each.run, each.baseline)) for title, each in baselines if each.kind == "audit"],
        most_flips=FLIPS,
    )
