"""What changes between the models of a report: over the steps of a training, or from a baseline model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from evaluator.conclusions.comparison import Comparison, compared, comparisons
from evaluator.conclusions.series import Series, series_in
from evaluator.report import comparison, series, tables
from evaluator.report.sections import Section
from evaluator.report.tables import Statement, Table
from evaluator.runs.stored import Run

KEYS = ["model", "method", "n", "self_debias", "dataset", "kind", "slice", "metric"]


@dataclass(frozen=True, eq=False)
class Changes:
    """A series speaks for its checkpoints, unless a comparison is `asked` for or a baseline model is named."""

    runs: Sequence[Run]
    baseline_model: str | None = None
    asked: bool = False

    @cached_property
    def series(self) -> list[Series]:
        return series_in(self.runs)

    @property
    def wanted(self) -> bool:
        return self.asked or bool(self.baseline_model)

    def latest(self, sections: Sequence[Section]) -> list[Section]:
        """Leave out the checkpoints that are not the last of their series."""
        earlier = {point.label for each in self.series for point in each.points[:-1]}
        return [section for section in sections if section.label not in earlier]

    @cached_property
    def differences(self) -> pl.DataFrame:
        steps = {point.label: point.step for each in self.series for point in each.points}
        rows = comparisons(self.runs, self.baseline_model, without=() if self.wanted else steps)
        step = pl.col("model").replace_strict(steps, default=None, return_dtype=pl.Int64)
        return rows.with_columns(step=step) if steps else rows

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return list(compared(self.runs, self.differences))

    @cached_property
    def of_series(self) -> list[Statement]:
        return [statement for each in self.series for statement in series.statements(each)]

    @cached_property
    def of_comparisons(self) -> list[Statement]:
        return list(map(comparison.statement, self.comparisons))

    def by_step(self) -> list[Table]:
        return [table for each in self.series for _, table in series.tables(each)]

    def by_condition(self) -> list[Table]:
        return list(tables.comparison_tables(self.differences))

    @cached_property
    def by_slice(self) -> list[Table]:
        return list(map(comparison.table, self.comparisons))

    def for_papers(self) -> list[Table]:
        """Give each table its finding as a caption."""
        by_step = [
            replace(table, title=f"{table.title}. {statement.answer}.")
            for each in self.series
            for statement, table in series.tables(each)
        ]
        return by_step + [
            replace(table, title=f"{table.title}. {statement.answer}. {tables.INTERVALS} * marks a clear change.")
            for table, statement in zip(self.by_slice, self.of_comparisons, strict=True)
        ]

    def of_last_checkpoints(self) -> dict[tuple[str, ...], tuple[int | None, str | None, str | None]]:
        """Give the step, the slice and the words of each series' first change, by run, model, data set and kind."""
        found: dict[tuple[str, ...], tuple[int | None, str | None, str | None]] = {}
        for each in self.series:
            last = each.points[-1]
            for subject, statement in zip(each.subjects, series.statements(each), strict=True):
                step, name = (statement.row["step"], statement.row["slice"]) if each.onsets(subject) else (None, None)
                found[last.run.name, last.model, subject.name, subject.kind] = (step, name, statement.text)
        return found

    def rows(self) -> pl.DataFrame:
        """Return the differences. The row that leads each comparison has its outcome and its words."""
        found = {
            tuple(each.row[key] for key in KEYS): (own.outcome, each.text)
            for own, each in zip(self.comparisons, self.of_comparisons, strict=True)
        }
        own = [found.get(key, (None, None)) for key in self.differences.select(KEYS).rows()]
        added = pl.DataFrame(own, {"comparison": pl.String, "in_words": pl.String}, orient="row")
        return self.differences.drop("setback").hstack(added)
