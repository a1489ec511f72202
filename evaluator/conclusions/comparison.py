"""What a comparison of two models comes to on one data set. The tests are those of `shifts`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from evaluator.conclusions.shifts import BETTER, UNCLEAR, WORSE
from evaluator.conclusions.subject import Subject, subjects
from evaluator.runs.compare import labelled_models
from evaluator.runs.stored import Run
from evaluator.scoring.rows import Row, condition_of
from evaluator.scoring.statistics import ALPHA

CHANGED = "changed"


@dataclass(frozen=True, eq=False)
class Comparison:
    subject: Subject
    versus: str
    rows: Sequence[Row]  # the differences in the main metrics, under each condition and on each slice

    @property
    def plain(self) -> list[Row]:
        """The rows of the first condition that both models ran, which is usually `none`."""
        return [row for row in self.rows if condition_of(row) == condition_of(self.rows[0])]

    def found(self, outcome: str) -> list[Row]:
        """Return the rows that are `WORSE`, `BETTER` or `CHANGED`, of the whole data set and then of its kinds."""
        whole, kinds = self.subject.slice, self.subject.bias_types
        rows = [row for row in self.rows if outcome_of(row) == outcome]
        first = condition_of(self.rows[0])
        return sorted(
            rows, key=lambda row: (condition_of(row) != first, row["slice"] != whole, row["slice"] not in kinds)
        )

    @property
    def outcome(self) -> str:
        """One step back outweighs any step forward, as it does in a gate."""
        return next((each for each in (WORSE, BETTER, CHANGED) if self.found(each)), UNCLEAR)


def outcome_of(row: Row) -> str:
    """A figure can clearly change and be no nearer to its ideal and no further, as in a swing to the other side."""
    changed = row["p_adjusted"] is not None and row["p_adjusted"] < ALPHA
    return CHANGED if changed and row["shift"] == UNCLEAR else row["shift"]


def compared(runs: Sequence[Run], differences: pl.DataFrame) -> Iterator[Comparison]:
    """Divide the rows of `shifts.comparisons` by model and data set."""
    main = differences.drop_nulls(["role", "shift"])
    for subject in (each for model in labelled_models(runs) for each in subjects(*model)):
        own = main.filter(model=subject.label, dataset=subject.name, kind=subject.kind)
        if "part" in subject.run.datasets[subject.dataset]:
            own = own.filter(slice=subject.slice)
        if own.height:
            yield Comparison(subject, own["versus"][0], own.to_dicts())
