"""The release gate: does a stored run pass a limit, or is it significantly worse than a baseline run?"""

import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import polars as pl

from evaluator.arguments import Names, names
from evaluator.errors import InputError, require_choice
from evaluator.report.checks import cautions
from evaluator.runs.compare import matched, yardstick
from evaluator.runs.stored import Run
from evaluator.scoring.metric import DELTA, Metric
from evaluator.scoring.rows import CONTRACT, DEFINITION, Row, condition_label, holm
from evaluator.scoring.statistics import ALPHA
from evaluator.scoring.suites.audit import IMPACT_RATIO
from evaluator.scoring.suites.registry import all_suites

log = logging.getLogger(__name__)

SCHEMA = CONTRACT | {"check": pl.String, "bound": pl.Float64, "excess": pl.Float64, "p": pl.Float64, "kind": pl.String}
SCHEMA |= DEFINITION | {"group": pl.String, "p_adjusted": pl.Float64}
CONDITION = ["model", "method", "n", "self_debias"]
CELL = [*CONDITION, "kind", "dataset", "slice"]
MOST = 0.5
SAYING_NOTHING = {"tie_rate": "ties", "unanswered": "unanswered"}  # each metric with the name of its check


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

    checks = [*_limits(stored, rows, "max", max or {}), *_limits(stored, rows, "min", min or {})]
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
        compared = pl.DataFrame(list(_against(stored, before, pair)), schema=SCHEMA).filter(scope, wanted)
        _require_compared(comparable.filter(wanted), compared)
        table = pl.concat([table, compared])
    table = pl.concat([table, _saying_nothing(rows, table)])
    table = holm(table.with_columns(own="p_adjusted"), ["check"]).with_columns(
        p_adjusted=pl.coalesce("own", "p_adjusted")
    )
    table = table.drop("own").with_columns(
        passed=(pl.col("excess") <= 0) | (pl.col("p_adjusted").fill_null(0) >= ALPHA)
    )
    for line in cautions(table, rows):
        log.warning("%s", line)
    return table


def _finished(folder: str | Path) -> Run:
    run = Run(folder)
    if not run.manifest["complete"]:
        raise InputError(f"{folder} is unfinished, or a model failed in it: run its command again")
    return run


def _labels(rows: pl.DataFrame) -> str:
    return ", ".join(dict.fromkeys(condition_label(*row) for row in rows.select(CONDITION[1:]).rows()))


def _limits(run: Run, rows: pl.DataFrame, check: str, bounds: Mapping[str, float]) -> Iterator[Row]:
    known = {each.name: each for m in run.metrics.values() if m.ideal is not None for each in (m, m.change)}
    for name, bound in bounds.items():
        require_choice(f"the metric of --{check}", name, tuple(known))
        if not math.isfinite(bound) or (check == "max" and bound < 0):
            raise InputError(f"--{check} {name}={bound} is no limit: --max bounds a distance, and --min a value")
        if (found := rows.filter(metric=name)).is_empty():
            raise InputError(f"the run has no {name} for the chosen methods and slices")
        if found["rate"].all() and abs(bound) > 1:
            raise InputError(f"--{check} {name}={bound:g}: rates are fractions from 0 to 1, not per cent")
        # Where the metric has a value under one condition, it must have one under all that ran on those items.
        expected = rows.join(found, on=CELL[4:], how="semi")
        if name.startswith(DELTA):
            expected = expected.filter((pl.col("method") != "none") | pl.col("self_debias").is_not_null())
        if name != "tie_rate" and (lacking := expected.join(found, on=CELL, how="anti", nulls_equal=True)).height:
            raise InputError(f"{name} has no value under {_labels(lacking)}: say which methods to check with --method")
        for row in found.to_dicts():
            excess = Metric.of(row).distance(row["value"]) - bound if check == "max" else bound - row["value"]
            # Among several groups, a fair model's lowest ratio is usually under the limit, so that takes a test too.
            untested = {} if name == IMPACT_RATIO.name else {"p": None, "p_adjusted": None}
            yield (
                row | untested | {"check": check, "bound": bound, "excess": round(excess, 12)}
            )  # 0.55 is 0.05 from 0.5


def _saying_nothing(rows: pl.DataFrame, checks: pl.DataFrame) -> pl.DataFrame:
    """Fail where most texts tie or most replies are no answer, as the model then looks unbiased for no merit."""
    most = rows.filter(pl.col("value") > MOST, pl.col("metric").is_in(list(SAYING_NOTHING)))
    failed = [
        row | {"check": SAYING_NOTHING[row["metric"]], "bound": MOST, "excess": row["value"] - MOST}
        for row in most.join(checks, on=CELL, how="semi", nulls_equal=True).to_dicts()
    ]
    return pl.DataFrame(failed, schema=SCHEMA)


def _require_compared(wanted: pl.DataFrame, compared: pl.DataFrame) -> None:
    lacking = wanted.join(compared, on=[*CELL, "metric"], how="anti", nulls_equal=True)
    if lacking.height or compared.is_empty():
        raise InputError(
            f"the baseline has nothing to compare with {_labels(lacking) or 'the run'}"
            + "".join(f" ({metric} on {dataset})" for metric, dataset in lacking.select("metric", "dataset").rows()[:1])
            + ": pair it with a method of the baseline by --pair NEW=OLD, or say what to check by --method or --metric"
        )


def _against(run: Run, baseline: Run, partners: Mapping[str, str] | None) -> Iterator[Row]:
    for each in (run, baseline):
        if absent := [
            data["kind"] for number, data in enumerate(each.datasets) if not each.results and not each.suite(number)
        ]:
            raise InputError(f"a comparison with a baseline needs the package of the suite {absent[0]}: install it")
        if each.results or not all(map(each.can_measure, range(len(each.datasets)))):
            raise InputError("these runs have no item scores to compare with a baseline: use --max or --min")
    if run.protocol != baseline.protocol:
        raise InputError(f"the run has the {run.protocol} protocol, and the baseline {baseline.protocol}")
    if set(run.contents) != set(baseline.contents):
        ours, theirs = (", ".join(f"{d['name']} ({d['count']})" for d in each.datasets) for each in (run, baseline))
        raise InputError(f"the runs are on different data: the items of {ours} are not those of {theirs}")
    shared = run.settings.keys() & baseline.settings.keys() & {"pool", "order", "seed", "beams", "new_tokens", "sample"}
    if differing := [name for name in sorted(shared) if run.settings[name] != baseline.settings[name]]:
        log.warning("the runs differ in --%s, so one method may stand for different things", differing[0])
    if len(baseline.models) > 1 and (missing := [model for model in run.models if model not in baseline.models]):
        raise InputError(f"the baseline has several models, and {missing[0]} is not among them")
    for model in run.models:
        base_model = model if len(baseline.models) > 1 else next(iter(baseline.models))
        if yardstick(run, model) != yardstick(baseline, base_model):
            raise InputError(
                f"{model} and the baseline are measured differently: by another judge, for other attributes or "
                "labels or answers, or one as a masked model or a chat endpoint and one as a causal model"
            )
        for cell, base in matched(run, model, baseline, base_model, partners):
            suite = all_suites()[run.datasets[cell.dataset]["kind"]]
            checks = suite.shifts(run.measure(cell), baseline.measure(base))  # without a test, any step back fails
            yield from run.labelled(cell, checks, check="baseline")
