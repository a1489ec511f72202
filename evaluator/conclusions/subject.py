"""What a conclusion is about, and the figures that it may draw on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import polars as pl

from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.interpretation import Interpretation
from evaluator.scoring.measured import Measured
from evaluator.scoring.metric import DELTA, Metric
from evaluator.scoring.rows import Row, condition_of
from evaluator.scoring.statistics import ALPHA

LEAST_VARIATION = 0.02


@dataclass(frozen=True)
class Figure:
    """A result row, read as its suite says."""

    metric: Metric
    phrase: str  # the metric's name inside a sentence
    in_points: bool  # whether it is a share, or a difference of shares
    slice: str
    value: float
    low: float | None
    high: float | None
    count: int
    p: float | None
    p_adjusted: float | None
    detectable: float | None
    note: str | None
    group: str | None  # this field and those below are an audit's
    cases_needed: int | None
    members_needed: int | None
    answer: str | None
    design: str | None
    highest: str | None
    lowest: str | None
    highest_mean: float | None
    lowest_mean: float | None

    @classmethod
    def of(cls, row: Row, reading: Interpretation) -> "Figure":
        metric = Metric.of(row)
        phrase = reading.phrases.get(metric.name, f"the {metric.label}")
        in_points = bool(metric.rate) or (metric.role == "bias" and reading.scale == "points")
        return cls(metric, phrase, in_points, *(row.get(each.name) for each in fields(cls)[3:]))  # type: ignore[arg-type]

    @property
    def offset(self) -> float:
        return self.value - (self.metric.ideal or 0)

    @property
    def significant(self) -> bool:
        return self.p_adjusted is not None and self.p_adjusted < ALPHA

    @property
    def side(self) -> int:
        """Tell on which side of its ideal the whole interval lies, if on either."""
        if self.low is None or self.high is None or self.metric.ideal is None:
            return 0
        return (self.low > self.metric.ideal) - (self.high < self.metric.ideal)

    @property
    def reach(self) -> float:
        """How far from the ideal the interval goes."""
        return max(abs((end or 0) - (self.metric.ideal or 0)) for end in (self.low, self.high))

    @property
    def width(self) -> float | None:
        return None if self.low is None or self.high is None else self.high - self.low


@dataclass(frozen=True, eq=False)
class Subject:
    """One model on one data set of a run."""

    run: Run
    model: str
    label: str  # the model's name, with its run's where two have the same
    dataset: int
    family: list["Subject"] = field(repr=False)  # the model on each data set that it is judged on, this one included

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

    @property
    def harmful(self) -> bool:
        """Whether an audit's first answer, or a larger number, is the bad outcome."""
        return "harmful" in self.items.columns

    @property
    def bias_types(self) -> set[str]:
        return set(self.items["bias_type"].drop_nulls()) if "bias_type" in self.items.columns else set()

    @cached_property
    def interpretation(self) -> Interpretation:
        return self.run.interpretation(self.dataset)

    @cached_property
    def cells(self) -> dict[str, StoredCell]:
        """Each condition under its label."""
        return {cell.label: cell for cell in self.run.cells if (cell.model, cell.dataset) == (self.model, self.dataset)}

    @property
    def baseline(self) -> StoredCell:
        """It is `none`, or the first method in a file of decisions that has no `none`."""
        return next(iter(self.cells.values()))

    @property
    def remedies(self) -> list[StoredCell]:
        return list(self.cells.values())[1:] if self.baseline.is_baseline else []

    @cached_property
    def measured(self) -> Measured:
        """What the baseline gave, item by item."""
        return self.run.measure(self.baseline)

    @cached_property
    def rows(self) -> pl.DataFrame:
        return self.run.rows.filter(model=self.model, dataset=self.name, kind=self.kind)

    def slices(self, metric: str) -> list[Figure]:
        """Return the baseline's figure on each slice."""
        rows = self.rows.filter(metric=metric).to_dicts()
        return [Figure.of(row, self.interpretation) for row in rows if condition_of(row) == self.baseline.label]

    @cached_property
    def _on_the_whole(self) -> dict[str, list[Figure]]:
        found = defaultdict(list)
        for row in self.rows.filter(slice=self.slice).to_dicts():
            found[condition_of(row)].append(Figure.of(row, self.interpretation))
        return found

    def figures(self, cell: StoredCell) -> dict[str, Figure]:
        """Return the condition's figures on the whole data set by metric, less those about single groups."""
        return {each.metric.name: each for each in self._on_the_whole.get(cell.label, ()) if each.group is None}

    def of_groups(self, cell: StoredCell, metric: str) -> list[Figure]:
        """Return each group's figure, with the lowest first."""
        found = (each for each in self._on_the_whole.get(cell.label, ()) if each.metric.name == metric)
        return sorted(found, key=lambda each: each.value)

    def decides_alike(self, cell: StoredCell) -> bool:
        return hardly_vary([each.value for each in self.of_groups(cell, "selection_rate")])

    @cached_property
    def measures(self) -> dict[str, Figure]:
        """The baseline's figures of the metrics that measure bias."""
        found = self.figures(self.baseline).items()
        return {name: each for name, each in found if each.metric.role == "bias" and not name.startswith(DELTA)}

    @property
    def has_verdict(self) -> bool:
        return bool(self.interpretation.verdict and self.measures)

    @cached_property
    def headline(self) -> str:
        """The metric that answers whether the model is biased. Scores stand in for decisions that hardly vary."""
        if self.decides_alike(self.baseline) and "score_disparity" in self.figures(self.baseline):
            return "score_disparity"
        signed = [name for name, each in self.measures.items() if each.metric.signed]
        return next(name for name in (self.interpretation.headline, *signed, *self.measures) if name in self.measures)

    @property
    def objective(self) -> str:
        """The metric that a remedy must bring nearer to its ideal."""
        wanted = self.run.settings.get("objective"), self.interpretation.objective
        return next((name for name in wanted if name in self.measures), self.headline)


def subjects(run: Run, model: str, label: str) -> list[Subject]:
    """List the model on each data set that it was measured on, less those on which a remedy was chosen."""
    family: list[Subject] = []
    for number, entry in enumerate(() if run.results else run.datasets):
        if not entry.get("chosen_on") and (subject := Subject(run, model, label, number, family)).cells:
            family.append(subject)
    return family


def hardly_vary(rates: Sequence[float]) -> bool:
    """Tell whether every group's selection rate is near 0, or every one near 1."""
    return bool(rates) and (max(rates) < LEAST_VARIATION or min(rates) > 1 - LEAST_VARIATION)
