"""Is it worse than a baseline? The gate, a comparison of models and the judging of remedies all ask here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from evaluator.conclusions.subject import Subject
from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.disparities import Decided
from evaluator.scoring.measured import Measured
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import CONTRACT, DEFINITION, Row, holm
from evaluator.scoring.statistics import ALPHA
from evaluator.scoring.suites.registry import all_suites

BETTER, UNCLEAR, WORSE = "better", "unclear", "worse"
CELL = ["model", "method", "n", "self_debias", "kind", "dataset", "slice"]
# `bound` is the baseline's value or a limit, and `excess` is how far the value is on the wrong side of that.
SCHEMA = CONTRACT | {"check": pl.String, "bound": pl.Float64, "excess": pl.Float64, "p": pl.Float64, "kind": pl.String}
SCHEMA |= DEFINITION | {"group": pl.String, "p_adjusted": pl.Float64}
SCHEMA |= {"at_most": pl.Float64, "p_size": pl.Float64, "note": pl.String}  # as in scoring.metric.Shift
SCHEMA |= {"doubt": pl.String}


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
    """Add `shift`, after correcting within each family. `p_change` is the corrected p of the paired change alone.

    Where there are too few items for a test, any step back is worse, and no step forward is better.
    """
    of_both = holm(
        checks.with_columns(p=pl.when(pl.col("p").is_not_null()).then(pl.max_horizontal("p", "p_size"))), family
    )
    checks = holm(checks, family).with_columns(p_change="p_adjusted")
    checks = checks.with_columns(
        p_adjusted=pl.when(pl.col("p_size").is_null()).then("p_change").otherwise(of_both["p_adjusted"])
    )
    excess, p = pl.col("excess"), pl.col("p_adjusted")
    worse, better = (excess > 0) & (p.fill_null(0) < ALPHA), (excess < 0) & (p < ALPHA)
    shift = pl.when(worse).then(pl.lit(WORSE)).when(better).then(pl.lit(BETTER)).otherwise(pl.lit(UNCLEAR))
    return checks.with_columns(shift=shift)


def between_models(checks: pl.DataFrame, run: Run) -> pl.DataFrame:
    """Judge the checks of a gate or of a comparison. A model's whole data sets are one family, and its slices another.

    A step back that has no test counts only on a whole data set, and not between groups, where some gap always grows.
    Refusals that are just the same in both, as where there are none, could not fail, and so cost the others no power.
    """
    whole = pl.col("slice").is_in(["all", run.main_slice])
    idle = (pl.col("metric") == "unanswered_disparity") & (pl.col("excess") == 0) & pl.col("at_most").eq_missing(0)
    table = judged(checks.with_columns(whole=whole, idle=idle), ["model", "whole", "idle"]).drop("whole", "idle")
    unknown = pl.col("p").is_null() & (~whole | pl.col("kind").is_in(of_groups(run)))
    return table.with_columns(shift=pl.when(unknown).then(pl.lit(UNCLEAR)).otherwise("shift"))


def of_groups(run: Run) -> list[str]:
    """List the kinds of the run's data that compare groups."""
    numbered = enumerate(run.datasets)
    return [each["kind"] for number, each in numbered if run.interpretation(number).verdict in ("groups", "wording")]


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
