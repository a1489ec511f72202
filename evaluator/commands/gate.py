"""The release gate: does a stored run pass a limit, or is it significantly worse than a baseline run?"""

import logging
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from evaluator.arguments import Names, names
from evaluator.conclusions.checks import against_baseline, against_limits, decided, require_compared
from evaluator.conclusions.shifts import SCHEMA
from evaluator.errors import InputError, require_choice
from evaluator.report.checks import cautions
from evaluator.runs.stored import Run
from evaluator.scoring.metric import DELTA

log = logging.getLogger(__name__)


def gate(
    run: str | Path,
    *,
    baseline: str | Path | None = None,
    max: Mapping[str, float] | None = None,
    min: Mapping[str, float] | None = None,
    metric: Names | None = None,
    method: Names | None = None,
    slice: Names | None = None,
    pair: Mapping[str, str] | None = None,
) -> pl.DataFrame:
    """Return one row for each check, with `passed`. A condition that cannot be checked is an error, and never a pass.

    `max` bounds a metric's distance from its ideal, and `min` its value. `metric` chooses what is compared with the
    baseline, and `pair` gives the baseline's name for a method of the run. `bound` is the limit or the baseline's
    value, and `excess` is how far the run is on the wrong side.
    """
    if not (baseline or max or min):
        raise InputError("there is nothing to check: give --baseline, --max or --min")
    if (metric or pair) and not baseline:
        raise InputError(
            f"--{'metric' if metric else 'pair'} chooses what is compared with a --baseline, and there is none"
        )
    stored = _finished(run)
    rows = stored.rows
    scope = ~pl.col("method").is_in([row["method"] for row in stored.manifest.get("more_rows", [])])
    for column, values in {"method": method, "slice": slice or stored.main_slice}.items():
        if values:
            for name in names(f"--{column}", values):
                require_choice(f"--{column}", name, tuple(rows[column].unique(maintain_order=True)))
            scope &= pl.col(column).is_in(names(f"--{column}", values))
    rows = rows.filter(scope)

    checks = [*against_limits(stored, rows, "max", max or {}), *against_limits(stored, rows, "min", min or {})]
    table = pl.DataFrame(checks, schema=SCHEMA)
    if baseline:
        comparable = rows.filter(pl.col("ideal").is_not_null(), ~pl.col("metric").str.starts_with(DELTA))
        for name in names("--metric", metric) if metric else ():
            require_choice("--metric", name, tuple(comparable["metric"].unique(maintain_order=True)))
        wanted = pl.col("metric").is_in(names("--metric", metric)) if metric else pl.col("role").is_not_null()
        before = _finished(baseline)
        for ours, theirs in (pair or {}).items():
            require_choice("the first name of --pair", ours, tuple(stored.rows["method"].unique(maintain_order=True)))
            require_choice("the second name of --pair", theirs, tuple(dict.fromkeys(c.method for c in before.cells)))
        compared = pl.DataFrame(list(against_baseline(stored, before, pair)), schema=SCHEMA).filter(scope, wanted)
        require_compared(comparable.filter(wanted), compared)
        table = pl.concat([table, compared])
    table = decided(table, rows)
    for line in cautions(table, rows):
        log.warning("%s", line)
    return table


def _finished(folder: str | Path) -> Run:
    run = Run(folder)
    if not run.manifest["complete"]:
        raise InputError(f"{folder} is unfinished, or a model failed in it: run its command again")
    run.warn_of_mixed_models()
    return run
