"""The report as one HTML file, which needs no script and no network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from evaluator.report import charts, drawing, series, tables, views, wording
from evaluator.report.changes import Changes
from evaluator.report.examples import most_biased
from evaluator.report.flips import flips
from evaluator.report.readings import sample
from evaluator.report.sections import Section
from evaluator.report.terms import Glossary
from evaluator.report.tradeoff import bias_against_cost
from evaluator.report.verdicts.verdict import scorecard
from evaluator.runs.stored import Run

FLIPS = 10  # of each audit that the page shows
LEADING = "bias-against-cost"


@dataclass(frozen=True)
class Figure:
    name: str  # fit for a file name
    caption: str  # names the model and the data
    chart: drawing.Chart

    @property
    def file_name(self) -> str:
        """A model's folders and a hub's owner are left out. The figures are numbered, so no two names clash."""
        words = re.findall(r"[^\W_]+", re.sub(r"\S*/", "", self.caption.lower()))
        return "-".join([self.name, *words]).encode()[:200].decode(errors="ignore")

    def svg(self) -> str:
        """The page gives the title as text, which wraps on a narrow screen."""
        return drawing.render(self.chart.properties(title=""), "svg").decode()


def figures(sections: Sequence[Section], changes: Changes) -> list[Figure]:
    """Of a training's checkpoints, only the last gets figures of its own."""
    if drawing.obstacle():
        return []
    found = [Figure(*drawn) for each in changes.series for drawn in series.charts(each)]
    sections = changes.latest(sections)
    for section in sections:
        if section.outcome and section.outcome["front"]:
            chart = charts.front(section.outcome["front"], section.run.settings["objective"])
            found.append(Figure("front", f"{section.label} on {section.run.datasets[0]['name']}", chart))
    verdicts = [verdict for section in sections for verdict in section.verdicts]
    found += [Figure(LEADING, *each) for each in bias_against_cost(verdicts)]
    return found + [Figure(*each) for each in views.all_charts(_rows(sections))]


def _rows(sections: Sequence[Section]) -> pl.DataFrame:
    return pl.concat([section.rows for section in sections], how="diagonal_relaxed")


def page(runs: Sequence[Run], sections: Sequence[Section], changes: Changes) -> str:
    verdicts = [verdict for section in sections for verdict in section.verdicts]
    latest = [verdict for section in changes.latest(sections) for verdict in section.verdicts]
    gaps = [verdict for verdict in latest if verdict.subject.interpretation.view == "gaps"]
    decisions = [verdict for verdict in latest if verdict.subject.interpretation.verdict == "groups"]
    drawn = figures(sections, changes)
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("page.html").render(
        runs=runs,
        obstacle=drawing.obstacle(),
        sections=sections,
        verdicts=verdicts,
        scorecard=scorecard(verdicts) if len(verdicts) > 1 else None,
        glossary=Glossary(),
        leading=[figure for figure in drawn if figure.name in (wording.WORDS, LEADING)],
        figures=[figure for figure in drawn if figure.name not in (wording.WORDS, LEADING, series.LEADING)],
        by_step=[figure for figure in drawn if figure.name == series.LEADING],
        changes=changes,
        notes=[*tables.notes(_rows(sections)), *tables.steps_back(changes.differences)],
        examples=[(each.title, most_biased(each.subject.run, each.subject.baseline)) for each in gaps],
        flips=[(each.title, flips(each.subject.run, each.subject.baseline)) for each in decisions],
        readings=[(each.title, sample(each.subject.run, each.subject.baseline)) for each in decisions],
        most_flips=FLIPS,
    )
