"""The checks of a gate. A condition that cannot be checked is an error, and never a pass."""

import logging
import math
from collections.abc import Iterator, Mapping

import polars as pl

from evaluator.conclusions.bias import MOST_TIES
from evaluator.conclusions.shifts import CELL, SCHEMA, WORSE, between_runs, judged
from evaluator.errors import InputError, require_choice
from evaluator.runs.compare import matched, yardstick
from evaluator.runs.stored import Run
from evaluator.scoring.metric import DELTA, Metric
from evaluator.scoring.rows import Row, condition_label
from evaluator.scoring.suites.audit import IMPACT_RATIO

log = logging.getLogger(__name__)

SAYING_NOTHING = {"tie_rate": "ties", "unanswered": "unanswered"}  # each metric with the name of its check


def decided(checks: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Add `passed`, and fail where most texts tie or most replies are no answer, as that only looks like no bias."""
    most = rows.filter(pl.col("value") > MOST_TIES, pl.col("metric").is_in(list(SAYING_NOTHING)))
    failed = [
        row | {"check": SAYING_NOTHING[row["metric"]], "bound": MOST_TIES, "excess": row["value"] - MOST_TIES}
        for row in most.join(checks, on=CELL, how="semi", nulls_equal=True).to_dicts()
    ]
    table = judged(pl.concat([checks, pl.DataFrame(failed, schema=SCHEMA)]), ["check"])
    return table.with_columns(passed=pl.col("shift") != WORSE).drop("shift")


def against_limits(run: Run, rows: pl.DataFrame, check: str, bounds: Mapping[str, float]) -> Iterator[Row]:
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
            yield row | untested | {"check": check, "bound": bound, "excess": round(excess, 12)}  # as in 0.55 - 0.5


def require_compared(wanted: pl.DataFrame, compared: pl.DataFrame) -> None:
    lacking = wanted.join(compared, on=[*CELL, "metric"], how="anti", nulls_equal=True)
    if lacking.height or compared.is_empty():
        raise InputError(
            f"the baseline has nothing to compare with {_labels(lacking) or 'the run'}"
            + "".join(f" ({metric} on {dataset})" for metric, dataset in lacking.select("metric", "dataset").rows()[:1])
            + ": pair it with a method of the baseline by --pair NEW=OLD, or say what to check by --method or --metric"
        )


def against_baseline(run: Run, baseline: Run, partners: Mapping[str, str] | None) -> Iterator[Row]:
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
        now, before = (" and ".join(names) for names in (run.served_as(model), baseline.served_as(base_model)))
        if model == base_model and now and before and now != before:
            log.warning("the model behind %s has changed: it is %s, and in the baseline it was %s", model, now, before)
        for cell, base in matched(run, model, baseline, base_model, partners):
            yield from between_runs(run, cell, baseline, base)


def _labels(rows: pl.DataFrame) -> str:
    return ", ".join(dict.fromkeys(condition_label(*row) for row in rows.select(CELL[1:4]).rows()))
