"""Is it worse than a baseline? The gate, a comparison of models and the judging of remedies all ask here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from evaluator.conclusions.subject import Subject
from evaluator.runs.compare import labelled_models, matched
from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.disparities import Decided
from evaluator.scoring.measured import Measured
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import CONTRACT, DEFINITION, Row, frame, holm
from evaluator.scoring.statistics import ALPHA
from evaluator.scoring.suites.registry import all_suites

BETTER, UNCLEAR, WORSE = "better", "unclear", "worse"
CELL = ["model", "method", "n", "self_debias", "kind", "dataset", "slice"]
# `bound` is the baseline's value or a limit, and `excess` is how far the value is on the wrong side of that.
SCHEMA = CONTRACT | {"check": pl.String, "bound": pl.Float64, "excess": pl.Float64, "p": pl.Float64, "kind": pl.String}
SCHEMA |= DEFINITION | {"group": pl.String, "p_adjusted": pl.Float64}


@dataclass(frozen=True)
class Shift:
    """How one metric moved from the baseline's."""

    dataset: str
    metric: str
    metric_label: str
    bound: float
    value: float
    excess: float  # how much further it is from the ideal; negative is better
    p_adjusted: float | None
    shift: str


def judged(checks: pl.DataFrame, family: Sequence[str]) -> pl.DataFrame:
    """Add `shift`, after correcting within each family, unless a row brings its own adjusted p.

    Where there are too few items for a test, any step back is worse, and no step forward is better.
    """
    checks = holm(checks.with_columns(own="p_adjusted"), family)
    checks = checks.with_columns(p_adjusted=pl.coalesce("own", "p_adjusted")).drop("own")
    excess, p = pl.col("excess"), pl.col("p_adjusted")
    worse, better = (excess > 0) & (p.fill_null(0) < ALPHA), (excess < 0) & (p < ALPHA)
    shift = pl.when(worse).then(pl.lit(WORSE)).when(better).then(pl.lit(BETTER)).otherwise(pl.lit(UNCLEAR))
    return checks.with_columns(shift=shift)


def between_runs(run: Run, cell: StoredCell, other: Run, base: StoredCell) -> list[Row]:
    """Test each metric on each slice against another model's, item by item."""
    suite = all_suites()[run.datasets[cell.dataset]["kind"]]
    return run.labelled(cell, suite.shifts(run.measure(cell), other.measure(base)), check="baseline")


def of_remedies(subject: Subject) -> Iterator[Row]:
    """Test each remedy against `none` on the whole data set. `check` is the remedy's label."""
    run, suite = subject.run, subject.run.suite(subject.dataset)
    for cell in subject.remedies:
        if suite and isinstance(after := run.measure(cell), Measured | Decided):
            rows = suite.shifts(replace(after, slices={subject.slice: after.slices[subject.slice]}), subject.measured)
        else:
            rows = _from_figures(subject, cell)
        yield from run.labelled(cell, rows, check=cell.label)


def _from_figures(subject: Subject, cell: StoredCell) -> Iterator[Row]:
    """Without its suite, a run has only its rows. The change's interval then stands in for the mirror image's test."""
    figures = subject.figures(cell)
    for name, before in subject.measures.items():
        if change := figures.get(DELTA + name):
            turned = before.metric.signed and (change.low or 0) <= -2 * before.offset <= (change.high or 0)
            found = {"bound": before.value, "value": figures[name].value, "p": 1.0 if turned else change.p}
            yield before.metric.fields() | found | {"excess": abs(figures[name].offset) - abs(before.offset)}


def comparisons(runs: Sequence[Run]) -> pl.DataFrame:
    """Return the `delta_` rows of each model against the first, which `versus` names. Other protocols are left out.

    The rows of the main metrics have the `shift` that a gate finds for that model on that slice.
    """
    (first, reference, versus), *others = labelled_models(runs)
    rows: list[Row] = []
    checks: list[Row] = []
    for run, model, label in others:
        for cell, base in matched(run, model, first, reference) if run.protocol == first.protocol else ():
            own = all_suites()[run.datasets[cell.dataset]["kind"]].figures(run.measure(cell), first.measure(base))
            rows += run.labelled(cell, (row for row in own if row["metric"].startswith(DELTA)), model=label)
            checks += [row | {"model": label} for row in between_runs(run, cell, first, base) if row["role"]]
    shifts = judged(pl.DataFrame(checks, schema=SCHEMA), ["model", "slice"])
    shifts = shifts.select(*CELL, "shift", metric=DELTA + pl.col("metric"))
    table = first.defined(frame(rows)).with_columns(versus=pl.lit(versus))
    return table.join(shifts, on=[*CELL, "metric"], how="left", nulls_equal=True, maintain_order="left")
