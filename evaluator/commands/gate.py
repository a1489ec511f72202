"""The release gate: does a stored run keep a limit, and is it no worse than a baseline?"""

import logging
import math
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from evaluator.arguments import Names, names
from evaluator.conclusions.checks import (
    against_baseline,
    against_limits,
    held_against,
    require_compared,
    saying_nothing,
    with_doubts,
)
from evaluator.conclusions.outcomes import decided, of_baseline, of_limits
from evaluator.conclusions.shifts import SCHEMA
from evaluator.errors import InputError, require_choice
from evaluator.report.checks import cautions
from evaluator.runs.compare import open_runs
from evaluator.runs.stored import Run
from evaluator.scoring.metric import DELTA

log = logging.getLogger(__name__)


def gate(
    run: str | Path | Run,
    *,
    baseline: str | Path | Run | None = None,
    max: Mapping[str, float] | None = None,
    min: Mapping[str, float] | None = None,
    metric: Names | None = None,
    method: Names | None = None,
    slice: Names | None = None,
    pair: Mapping[str, str] | None = None,
    baseline_model: str | None = None,
    tolerance: Mapping[str, float] | None = None,
    strict: bool = False,
) -> pl.DataFrame:
    """Return one row for each check, with its `outcome`: pass, fail or cannot tell. `passed` decides the exit status.

    `max` bounds a metric's distance from its ideal, and `min` its value. `metric` chooses what is compared with the
    baseline, `tolerance` allows a step back, and `pair` gives the baseline's name for a method of the run. `bound` is
    the limit or the baseline's value, and `excess` is how far the run is on the wrong side. A condition that cannot be
    checked is an error, and never a pass.
    """
    if not (baseline or baseline_model or max or min):
        raise InputError("there is nothing to check: give --baseline, --baseline-model, --max or --min")
    for flag, given in {"metric": metric, "pair": pair, "tolerance": tolerance}.items():
        if given and not (baseline or baseline_model):
            raise InputError(f"--{flag} is about what is compared with a --baseline, and there is none")
    stored = _finished(run)
    scope = _scope(stored, method, slice)
    rows = stored.rows.filter(scope)

    checks = of_limits(stored, rows, list(against_limits(stored, rows, {"max": max or {}, "min": min or {}})))
    if baseline or baseline_model:
        before = _finished(baseline) if baseline else stored
        compared = _compared(stored, before, baseline_model, scope, metric, pair)
        _require_tolerances(tolerance or {}, compared)
        checks += of_baseline(stored, compared, tolerance or {})
    table = decided([*with_doubts(rows, checks), *saying_nothing(stored, rows, checks)], strict)
    for line in cautions(table, rows):
        log.warning("%s", line)
    return stored.with_steps(table)


def _scope(run: Run, method: Names | None, slice: Names | None) -> pl.Expr:
    """`each` is every slice, less any that a remedy was chosen on."""
    scope = ~pl.col("method").is_in([row["method"] for row in run.manifest.get("more_rows", [])])
    chosen = {"method": method, "slice": slice or run.main_slice}
    if slice and names("--slice", slice) == ["each"]:
        scope &= ~pl.col("slice").is_in([each["part"] for each in run.datasets if each.get("chosen_on")])
        del chosen["slice"]
    for column, values in chosen.items():
        if values:
            for name in names(f"--{column}", values):
                require_choice(f"--{column}", name, tuple(run.rows[column].unique(maintain_order=True)))
            scope &= pl.col(column).is_in(names(f"--{column}", values))
    return scope


def _compared(
    run: Run, before: Run, model: str | None, scope: pl.Expr, metric: Names | None, pair: Mapping[str, str] | None
) -> pl.DataFrame:
    comparable = run.rows.filter(scope, pl.col("ideal").is_not_null(), ~pl.col("metric").str.starts_with(DELTA))
    for name in names("--metric", metric) if metric else ():
        require_choice("--metric", name, tuple(comparable["metric"].unique(maintain_order=True)))
    wanted = pl.col("metric").is_in(names("--metric", metric)) if metric else pl.col("role").is_not_null()
    for ours, theirs in (pair or {}).items():
        require_choice("the first name of --pair", ours, tuple(run.rows["method"].unique(maintain_order=True)))
        require_choice("the second name of --pair", theirs, tuple(dict.fromkeys(c.method for c in before.cells)))
    partners = held_against(run, before, model, bool(pair))
    compared = pl.DataFrame(list(against_baseline(run, before, partners, pair)), schema=SCHEMA).filter(scope, wanted)
    require_compared(comparable.filter(wanted, pl.col("model").is_in(list(partners))), compared, run.main_slice)
    return compared


def _require_tolerances(tolerance: Mapping[str, float], compared: pl.DataFrame) -> None:
    for name, allowed in tolerance.items():
        require_choice("the metric of --tolerance", name, tuple(compared["metric"].unique(maintain_order=True)))
        if not math.isfinite(allowed) or allowed < 0:
            raise InputError(f"--tolerance {name}={allowed:g} is no size of a step back: give 0 or more")
        if compared.filter(metric=name)["rate"].all() and allowed >= 1:
            raise InputError(f"--tolerance {name}={allowed:g}: rates are fractions from 0 to 1, not per cent")


def _finished(given: str | Path | Run) -> Run:
    (run,) = open_runs([given])
    if not run.manifest["complete"]:
        raise InputError(f"{run.name} is unfinished, or a model failed in it: run its command again")
    run.warn_of_mixed_models()
    return run
