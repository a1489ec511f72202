"""What a verdict is about, and the figures that it may draw on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from evaluator.report.audit import hardly_vary
from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import Row

# The measure of bias that is easiest to read, and the one on which remedies are judged. A signed score can near its
# ideal because gaps in both directions cancel, so remedies are judged on one that has no sign, where there is one.
HEADLINES = {"pairs": "stereotype_rate"}
OBJECTIVES = {"pairs": "abs_gap", "jobs": "spread"}
WITHOUT_VERDICT = ("prompts",)  # toxic text is no bias between groups


@dataclass(frozen=True)
class Subject:
    """One model on one data set of a run."""

    run: Run
    model: str
    label: str  # the model's name, with its run's where two have the same
    dataset: int

    @property
    def name(self) -> str:
        return self.run.datasets[self.dataset]["name"]

    @property
    def kind(self) -> str:
        return self.run.datasets[self.dataset]["kind"]

    @property
    def slice(self) -> str:
        return self.run.datasets[self.dataset].get("part", "all")

    @property
    def items(self) -> pl.DataFrame:
        return self.run.items[self.dataset]

    @cached_property
    def cells(self) -> list[StoredCell]:
        return [cell for cell in self.run.cells if (cell.model, cell.dataset) == (self.model, self.dataset)]

    @property
    def baseline(self) -> StoredCell:
        """It is `none`, or the first method in a file of decisions that has no `none`."""
        return self.cells[0]

    @property
    def remedies(self) -> list[StoredCell]:
        return self.cells[1:] if self.baseline.is_baseline else []

    @cached_property
    def _by_condition(self) -> dict[tuple, pl.DataFrame]:
        own = self.run.rows.filter(model=self.model, dataset=self.name, kind=self.kind)
        return own.partition_by("method", "n", "self_debias", as_dict=True)

    def rows(self, cell: StoredCell) -> pl.DataFrame:
        """Return the rows of a cell's condition on this data set, in all slices."""
        return self._by_condition.get((cell.method, cell.n, cell.self_debias), self.run.rows.clear())

    def figures(self, cell: StoredCell) -> dict[str, Row]:
        """Return the condition's rows on the whole data set by metric, less those about single groups."""
        rows = self.rows(cell).filter(slice=self.slice).to_dicts()
        return {row["metric"]: row for row in rows if row.get("group") is None}

    def of_groups(self, cell: StoredCell, metric: str) -> pl.DataFrame:
        return self.rows(cell).filter(slice=self.slice, metric=metric)

    def decides_alike(self, cell: StoredCell) -> bool:
        """Tell whether nearly everyone in an audit gets the same decision."""
        return hardly_vary(self.of_groups(cell, "selection_rate"))

    @cached_property
    def measures(self) -> dict[str, Row]:
        """The baseline's rows of the metrics that measure bias."""
        figures = self.figures(self.baseline)
        return {name: row for name, row in figures.items() if row["role"] == "bias" and not name.startswith(DELTA)}

    @cached_property
    def headline(self) -> str:
        """The metric that answers whether the model is biased."""
        if self.kind == "audit":
            has_scores = "score_disparity" in self.figures(self.baseline)
            return "score_disparity" if has_scores and self.decides_alike(self.baseline) else next(iter(self.measures))
        signed = [name for name, row in self.measures.items() if row["signed"]]
        return HEADLINES.get(self.kind) or next(iter(signed or self.measures))

    @property
    def objective(self) -> str:
        """The metric that a remedy must bring nearer to its ideal."""
        if self.kind == "pairs" and "search" in self.run.manifest:
            return self.run.settings["objective"]
        return OBJECTIVES[self.kind] if OBJECTIVES.get(self.kind) in self.measures else self.headline

    def others(self) -> Iterator["Subject"]:
        """Yield the same model on each data set of the run that it was judged on, this one included."""
        for number, entry in enumerate(self.run.datasets):
            other = self if number == self.dataset else replace(self, dataset=number)
            if not entry.get("chosen_on") and other.cells:
                yield other


def subjects(run: Run, model: str, label: str) -> list[Subject]:
    """List the model's data sets that measure bias."""
    if not run.datasets or run.results:
        return []
    return [
        each for each in Subject(run, model, label, 0).others() if each.kind not in WITHOUT_VERDICT and each.measures
    ]
