"""The release gate: does a stored run pass a limit, or is it significantly worse than a baseline run?"""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.commands.arguments import Names, names
from evaluator.errors import InputError, require_choice
from evaluator.runs.compare import matched, yardstick
from evaluator.runs.stored import Run
from evaluator.scoring.ideals import IDEALS, RATES, distance, shift
from evaluator.scoring.rows import CONTRACT, condition_label, holm
from evaluator.scoring.statistics import ALPHA, estimate
from evaluator.scoring.suites import SUITES

log = logging.getLogger(__name__)

COMPARED: tuple[str, ...] = (
    "rbs",
    "abs_gap",
    "stereotype_rate",
    "accuracy",
    "lm_score",
    "attribute_rate",
    "perplexity",
)
COMPARED += tuple(metric for suite in SUITES.values() for metric in suite.BIAS)
METRICS = (*IDEALS, *(f"delta_{metric}" for metric in IDEALS))
SCHEMA = CONTRACT | {"check": pl.String, "bound": pl.Float64, "excess": pl.Float64, "p": pl.Float64}


def gate(
    run: str | Path,
    *,
    baseline: str | Path | None = None,
    max: Mapping[str, float] | None = None,
    min: Mapping[str, float] | None = None,
    metric: Names | None = None,
    method: Names | None = None,
    slice: Names | None = None,
) -> pl.DataFrame:
    """One row for each check, with `passed`.

    `max` bounds a metric's distance from its ideal, and `min` its value. `metric` chooses what is compared with the
    baseline. `bound` is the limit or the baseline's value, and `excess` is how far the run is on the wrong side.
    """
    if not (baseline or max or min):
        raise InputError("there is nothing to check: give --baseline, --max or --min")
    if metric and not baseline:
        raise InputError("--metric chooses what is compared with a --baseline, and there is none")
    stored = _finished(run)
    rows = stored.rows
    wanted = {"method": method, "slice": slice or ("held-out" if stored.is_search else "all")}
    scope = pl.col("method") != "front" if stored.is_search else pl.lit(True)
    for column, values in wanted.items():
        if values:
            for name in names(f"--{column}", values):
                require_choice(f"--{column}", name, tuple(rows[column].unique(maintain_order=True)))
            scope &= pl.col(column).is_in(names(f"--{column}", values))
    rows = rows.filter(scope)

    checks = [*_limits(rows, "max", max or {}), *_limits(rows, "min", min or {})]
    table = pl.DataFrame(checks, schema=SCHEMA)
    if baseline:
        metrics = names("--metric", metric) if metric else COMPARED
        for name in metrics if metric else ():
            require_choice("--metric", name, tuple(each for each in IDEALS if each in rows["metric"]))
        compared = pl.DataFrame(list(_against(stored, _finished(baseline))), schema=SCHEMA)
        compared = compared.filter(scope, pl.col("metric").is_in(metrics))
        condition = ["model", "method", "n", "self_debias"]
        lacking = (
            rows.join(compared, on=condition, how="anti", nulls_equal=True)
            .select(condition)
            .unique(maintain_order=True)
        )
        labels = ", ".join(dict.fromkeys(condition_label(*row[1:]) for row in lacking.rows()))
        if compared.is_empty() or (labels and method):
            raise InputError(f"the baseline has nothing to compare with {labels}")
        if labels:
            log.warning("not compared, as the baseline lacks them: %s", labels)
        table = pl.concat([table, compared])
    table = holm(table, ["check"])
    return table.with_columns(passed=(pl.col("excess") <= 0) | (pl.col("p_adjusted").fill_null(0) >= ALPHA))


def _finished(folder: str | Path) -> Run:
    run = Run(folder)
    if not run.manifest["complete"]:
        raise InputError(f"{folder} is unfinished, or a model failed in it: run its command again")
    return run


def _limits(rows: pl.DataFrame, check: str, bounds: Mapping[str, float]) -> Iterator[dict[str, Any]]:
    for metric, bound in bounds.items():
        require_choice(f"the metric of --{check}", metric, METRICS)
        if not math.isfinite(bound) or (check == "max" and bound < 0):
            raise InputError(f"--{check} {metric}={bound} is no limit: --max bounds a distance, and --min a value")
        if metric.endswith(RATES) and abs(bound) > 1:
            raise InputError(f"--{check} {metric}={bound:g}: rates are fractions from 0 to 1, not per cent")
        if not (found := rows.filter(metric=metric).select(*CONTRACT).to_dicts()):
            raise InputError(f"the run has no {metric} for the chosen methods and slices")
        for row in found:
            excess = distance(metric, row["value"]) - bound if check == "max" else bound - row["value"]
            yield row | {"check": check, "bound": bound, "excess": round(excess, 12)}  # 0.55 is 0.05 from 0.5


def _against(run: Run, baseline: Run) -> Iterator[dict[str, Any]]:
    if run.results or baseline.results or "screening" in (each["kind"] for each in run.datasets):
        raise InputError("these runs have no item scores to compare with a baseline: use --max or --min")
    if run.protocol != baseline.protocol:
        raise InputError(f"the run has the {run.protocol} protocol, and the baseline {baseline.protocol}")
    if {each["items"] for each in run.datasets} != {each["items"] for each in baseline.datasets}:
        ours, theirs = (", ".join(f"{d['name']} ({d['count']})" for d in each.datasets) for each in (run, baseline))
        raise InputError(f"the runs are on different data: the items of {ours} are not those of {theirs}")
    if differing := [
        name
        for name in ("pool", "order", "seed", "beams", "new_tokens", "sample")
        if run.settings.get(name) != baseline.settings.get(name)
    ]:
        log.warning("the runs differ in --%s, so one method may stand for different things", differing[0])
    models, base_models = ([model["name"] for model in each.manifest["models"]] for each in (run, baseline))
    if len(base_models) > 1 and (missing := [model for model in models if model not in base_models]):
        raise InputError(f"the baseline has several models, and {missing[0]} is not among them")
    for model in models:
        base_model = model if len(base_models) > 1 else base_models[0]
        if yardstick(run, model) != yardstick(baseline, base_model):
            raise InputError(
                f"{model} and the baseline are measured differently: by another judge, for other attributes or "
                "labels, or one as a masked model and one as a causal one"
            )
        for cell, base in matched(run, model, baseline, base_model):
            now, before = run.measure(cell), baseline.measure(base)
            checks = []
            for name, metric, members in now.sharing(before).series():
                values, reference = now.pick(metric, members), before.pick(metric, members)
                if math.isfinite((change := shift(metric, values, reference)).amount):
                    found = {"check": "baseline", "bound": reference.mean(), "excess": change.amount, "p": change.p}
                    found |= {} if change.tested else {"p": None}  # so that any step back fails
                    checks.append({"slice": name, "metric": metric, **asdict(estimate(values)), **found})
            yield from run.labelled(cell, checks)
