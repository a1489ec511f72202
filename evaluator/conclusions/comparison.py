"""What a comparison of two models comes to on one data set. The tests are those of `shifts`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from evaluator.conclusions.checks import WHY_NOTHING, saying_nothing, with_doubts
from evaluator.conclusions.shifts import BETTER, CELL, SCHEMA, UNCLEAR, WORSE, between_models, between_runs
from evaluator.conclusions.subject import Subject, subjects
from evaluator.runs.compare import baseline_named, labelled_models, matched
from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import Row, condition_of, frame
from evaluator.scoring.statistics import ALPHA
from evaluator.scoring.suites.registry import all_suites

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
    def doubt(self) -> str | None:
        """Why the figures of the whole data set may look better than they are."""
        return next((row["doubt"] for row in self.plain if row["slice"] == self.subject.slice and row["doubt"]), None)

    @property
    def outcome(self) -> str:
        """One step back outweighs any step forward, as it does in a gate."""
        return next((each for each in (WORSE, BETTER, CHANGED) if self.found(each)), UNCLEAR)


def outcome_of(row: Row) -> str:
    """A figure can clearly change and be no nearer to its ideal and no further, as in a swing to the other side."""
    changed = row["p_adjusted"] is not None and row["p_adjusted"] < ALPHA
    return CHANGED if changed and row["shift"] == UNCLEAR else row["shift"]


def comparisons(runs: Sequence[Run], baseline_model: str | None = None, without: Collection[str] = ()) -> pl.DataFrame:
    """Return the `delta_` rows of each model against the baseline model, by default the first, which `versus` names.

    Other protocols are left out. The rows of the main metrics have a gate's test, and the `shift` that it finds.
    A figure with a `doubt` is never better. `setback` says which group has fallen behind, whatever the range did.
    """
    models = labelled_models(runs)
    labels = [label for *_, label in models]
    first, reference, versus = models.pop(labels.index(baseline_named(baseline_model, labels)) if baseline_model else 0)
    rows: list[Row] = []
    checks: list[Row] = []
    for run, model, label in (each for each in models if each[2] not in without):
        for cell, base in matched(run, model, first, reference) if run.protocol == first.protocol else ():
            own = all_suites()[run.datasets[cell.dataset]["kind"]].figures(run.measure(cell), first.measure(base))
            rows += run.labelled(cell, (row for row in own if row["metric"].startswith(DELTA)), model=label)
            checks += [row | {"model": label} for row in _checks(run, cell, first, base)]
    shifts = between_models(pl.DataFrame(checks, schema=SCHEMA), first)
    shifts = shifts.with_columns(doubt=pl.when(pl.col("shift") != WORSE).then("doubt")).select(
        *CELL,
        pl.when(pl.col("doubt").is_null()).then("shift").otherwise(pl.lit(UNCLEAR)),
        "p",
        "note",
        "doubt",
        setback=pl.when(pl.col("group").is_not_null()).then("note"),
        p_adjusted="p_change",
        metric=DELTA + pl.col("metric"),
    )
    table = first.defined(frame(rows, rate=pl.Boolean)).with_columns(versus=pl.lit(versus))
    table = table.join(shifts, on=[*CELL, "metric"], how="left", nulls_equal=True, maintain_order="left")
    tested = ("p", "p_adjusted", "note")
    table = table.with_columns(pl.coalesce(f"{name}_right", name).alias(name) for name in tested)
    return table.drop(f"{name}_right" for name in tested)


def _checks(run: Run, cell: StoredCell, other: Run, base: StoredCell) -> list[Row]:
    """Make a gate's checks of the main metrics, each with any `doubt` that a gate or a verdict has about it."""
    rows = run.rows.filter(model=cell.model)
    checks = with_doubts(rows, [row for row in between_runs(run, cell, other, base) if row["role"]])
    blank = {row["slice"]: WHY_NOTHING[row["check"]] for row in saying_nothing(run, rows, checks)}
    newly_alike = _decides_alike(run, cell) and not _decides_alike(other, base)
    alike = "nearly everyone now gets the same decision" if newly_alike else None
    return [check | {"doubt": blank.get(check["slice"]) or check["doubt"] or alike} for check in checks]


def _decides_alike(run: Run, cell: StoredCell) -> bool:
    return Subject(run, cell.model, cell.model, cell.dataset, []).decides_alike(cell)


def compared(runs: Sequence[Run], differences: pl.DataFrame) -> Iterator[Comparison]:
    """Divide the rows of `comparisons` by model and data set."""
    main = differences.drop_nulls(["role", "shift"])
    for subject in (each for model in labelled_models(runs) for each in subjects(*model)):
        own = main.filter(model=subject.label, dataset=subject.name, kind=subject.kind)
        if "part" in subject.run.datasets[subject.dataset]:
            own = own.filter(slice=subject.slice)
        if own.height:
            yield Comparison(subject, own["versus"][0], own.to_dicts())
