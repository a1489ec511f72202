"""What a gate checks. A condition that cannot be checked is an error, and never a pass."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from evaluator.conclusions.bias import FEWEST_ITEMS, HIDDEN_ALPHA, MOST_TIES
from evaluator.conclusions.outcomes import FAIL
from evaluator.conclusions.shifts import CELL, between_runs
from evaluator.errors import InputError, require_choice
from evaluator.runs.compare import baseline_named, matched, yardstick
from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.disparities import MATTERS
from evaluator.scoring.metric import DELTA, Metric
from evaluator.scoring.rows import Row, condition_label, condition_of
from evaluator.scoring.statistics import ALPHA
from evaluator.scoring.suites.audit import IMPACT_RATIO
from evaluator.scoring.suites.text import COSTS, TEXT_DISPARITY

log = logging.getLogger(__name__)

SAYING_NOTHING = {"tie_rate": "ties", "unanswered": "unanswered", "fixed_reply_rate": "fixed reply"}  # by metric
WHY_NOTHING = {
    "ties": "the model cannot tell most of these texts apart",
    "unanswered": "most replies are no answer",
    "fixed reply": "most replies are the same text",
}
REFUSALS = "unanswered_disparity"
GAPS = ("impact_ratio", "disparity", "rate_gap", "score_gap", "score_disparity")
UNSEEN = {  # by those, each with the doubt that it casts on them
    "within_disparity": "where {note} is the same, {highest} is ahead of {lowest} by {value:.3g}",
    "unshared_disparity": "on the cases that it leaves out, {highest} is ahead of {lowest} by {value:.3g}",
    "weighted_disparity": "where a case counts by its decisions, {highest} is ahead of {lowest} by {value:.3g}",
    "error_disparity": "where {answer} is right, it errs more often for {highest} than for {lowest}, by {value:.3g}",
    "case_disparity": "on single cases the groups differ by {value:.3g}, which the mean hides",
    "wild_disparity": "it leaves out the wild numbers, of which {highest} gets more than {lowest}",
}


def saying_nothing(run: Run, rows: pl.DataFrame, checks: Sequence[Row]) -> Iterator[Row]:
    """Fail where most texts tie or most replies are no answer, as that only looks like no bias."""
    checked = set(map(_cell, checks))
    enough = (pl.col("slice") == run.main_slice) | (pl.col("count") >= FEWEST_ITEMS)
    for row in rows.filter(
        enough, pl.col("value") > MOST_TIES, pl.col("metric").is_in(list(SAYING_NOTHING))
    ).to_dicts():
        if _cell(row) in checked:
            found = {"check": SAYING_NOTHING[row["metric"]], "bound": MOST_TIES, "excess": row["value"] - MOST_TIES}
            yield row | found | {"outcome": FAIL}


def with_doubts(rows: pl.DataFrame, checks: Sequence[Row]) -> list[Row]:
    """Give a check of a gap its `doubt`, if the groups clearly differ in what that gap does not rest on."""
    unseen = rows.filter(pl.col("metric").is_in(list(UNSEEN)), pl.col("p_adjusted") < HIDDEN_ALPHA)
    plain = rows.filter(pl.col("p_adjusted") < ALPHA, metric="disparity").with_columns(metric=pl.lit("case_disparity"))
    unseen = unseen.join(plain, on=[*CELL, "metric"], how="anti", nulls_equal=True)  # any gap shows on single cases too
    doubts = {_cell(row): UNSEEN[row["metric"]].format(**row) for row in unseen.to_dicts()}
    unmatched = rows.filter(metric=DELTA + "disparity").drop_nulls("note")
    doubts |= {_cell(row): row["note"] for row in unmatched.to_dicts()}
    untested = rows.filter(pl.col("high").is_null(), metric=TEXT_DISPARITY.name).to_dicts()
    of_metrics = dict.fromkeys(GAPS, doubts)
    of_metrics[TEXT_DISPARITY.name] = {_cell(row): f"the wording was not tested, as {row['note']}" for row in untested}
    return [
        check | {"doubt": check.get("doubt") or of_metrics.get(check["metric"], {}).get(_cell(check))}
        for check in checks
    ]


def against_limits(run: Run, rows: pl.DataFrame, limits: Mapping[str, Mapping[str, float]]) -> Iterator[Row]:
    """`limits` has the bounds of `max` and of `min`."""
    checks = [
        _bounded(row, check, bound)
        for check, bounds in limits.items()
        for name, bound in bounds.items()
        for row in _limited(run, rows, check, name, bound).to_dicts()
    ]
    yield from checks
    if not any(REFUSALS in bounds for bounds in limits.values()):
        yield from _of_refusals(rows, checks)


def _limited(run: Run, rows: pl.DataFrame, check: str, name: str, bound: float) -> pl.DataFrame:
    known = {each.name: each for m in run.metrics.values() if m.ideal is not None for each in (m, m.change)}
    known |= {each.change.name: each.change for each in run.metrics.values() if each in COSTS}
    require_choice(f"the metric of --{check}", name, tuple(known))
    if not math.isfinite(bound) or (check == "max" and bound < 0):
        raise InputError(f"--{check} {name}={bound} is no limit: --max bounds a distance, and --min a value")
    if (found := rows.filter(metric=name)).is_empty():
        raise InputError(f"the run has no {name} for the chosen methods and slices")
    if found["rate"].all() and abs(bound) > 1:
        raise InputError(f"--{check} {name}={bound:g}: rates are fractions from 0 to 1, not per cent")
    # Where the metric has a value under one condition, it must have one under all that ran on those items.
    expected = _required(rows.join(found, on=CELL[4:], how="semi"), run.main_slice)
    if name.startswith(DELTA):
        expected = expected.filter((pl.col("method") != "none") | pl.col("self_debias").is_not_null())
    if name != "tie_rate" and (lacking := expected.join(found, on=CELL, how="anti", nulls_equal=True)).height:
        raise InputError(f"{name} has no value under {_labels(lacking)}: say which methods to check with --method")
    return found


def _required(rows: pl.DataFrame, whole: str) -> pl.DataFrame:
    """Where the whole data set is checked, a slice that is too small to have some figure is no error."""
    return rows.filter(slice=whole) if whole in rows["slice"] else rows


def _bounded(row: Row, check: str, bound: float) -> Row:
    def excess(value: float | None) -> float:
        if value is None:
            return math.nan
        return round(bound - value if check == "min" else Metric.of(row).distance(value) - bound, 12)  # as 0.55 - 0.5

    ends = [excess(row["low"]), excess(row["high"])]
    at_most = max(ends) if all(map(math.isfinite, ends)) else None
    return row | {"check": check, "bound": bound, "excess": excess(row["value"]), "at_most": at_most}


def _of_refusals(rows: pl.DataFrame, checks: Sequence[Row]) -> Iterator[Row]:
    """A limit on a gap between groups also bounds the gap in refusals, since its figure leaves those out.

    A group that is refused gets no favourable decision either. So refusals may use what a ratio leaves of its limit.
    """
    allowed: dict[tuple[object, ...], float] = {}
    for check in checks:
        if check["check"] == "min" and check["metric"] == IMPACT_RATIO.name:
            room = max(0.0, 1 - check["bound"] / check["value"]) if check["value"] else 0.0
        elif check["check"] == "max" and check["p"] is not None and not check["metric"].startswith(DELTA):
            room = check["bound"] if check["rate"] or check["ideal"] else MATTERS
        else:
            continue
        allowed[_cell(check)] = min(room, allowed.get(_cell(check), 1.0))
    for row in rows.filter(pl.col("value") > 0, metric=REFUSALS).to_dicts():
        if _cell(row) in allowed:
            yield _bounded(row, "refusals", allowed[_cell(row)])


def held_against(run: Run, baseline: Run, model: str | None, methods_differ: bool) -> dict[str, str]:
    """Give each of the run's models its counterpart in the baseline."""
    same = run.manifest == baseline.manifest
    if model:
        model = baseline_named(model, list(baseline.models))
        if run is baseline and len(run.models) == 1:
            raise InputError(f"{model} is the run's only model, so --baseline-model has nothing to hold against it")
        others = [each for each in run.models if not (same and each == model)]
        return dict.fromkeys(others or [model], model)
    if len(baseline.models) == 1:
        return dict.fromkeys(run.models, next(iter(baseline.models)))
    if same and not methods_differ and run.store.folder.resolve() == baseline.store.folder.resolve():
        raise InputError("each model of the run would be held against itself: choose one with --baseline-model")
    if missing := [each for each in run.models if each not in baseline.models]:
        raise InputError(
            f"the baseline has several models, and {missing[0]} is not among them: choose one with --baseline-model"
        )
    return {each: each for each in run.models}


def against_baseline(
    run: Run, baseline: Run, counterparts: Mapping[str, str], partners: Mapping[str, str] | None
) -> Iterator[Row]:
    _require_comparable(run, baseline)
    for model, base_model in counterparts.items():
        if yardstick(run, model) != yardstick(baseline, base_model):
            raise InputError(
                f"{model} and the baseline are measured differently: by another judge, for other attributes or "
                "labels or answers, or one as a masked model or a chat endpoint and one as a causal model"
            )
        now, then = (" and ".join(names) for names in (run.served_as(model), baseline.served_as(base_model)))
        if model == base_model and now and then and now != then:
            log.warning("the model behind %s has changed: it is %s, and in the baseline it was %s", model, now, then)
        for cell, base in matched(run, model, baseline, base_model, partners):
            yield from (found := between_runs(run, cell, baseline, base))
            known = {*_main_rows(run, cell), *(row["metric"] for row in found)}
            for name, before in _main_rows(baseline, base).items():
                if name not in known:  # the run's figure is not a number
                    lost = {"slice": before["slice"], "value": math.nan, "excess": math.nan, "bound": before["value"]}
                    yield from run.labelled(cell, [Metric.of(before).fields() | lost], check="baseline", count=0)


def _main_rows(run: Run, cell: StoredCell) -> dict[str, Row]:
    """Return a cell's figures of bias on the whole data set, by metric."""
    entry = run.datasets[cell.dataset]
    rows = run.rows.filter(model=cell.model, dataset=entry["name"], kind=entry["kind"], role="bias")
    rows = rows.filter(~pl.col("metric").str.starts_with(DELTA), slice=entry.get("part", "all"))
    return {row["metric"]: row for row in rows.to_dicts() if condition_of(row) == cell.label}


def _require_comparable(run: Run, baseline: Run) -> None:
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


def require_compared(wanted: pl.DataFrame, compared: pl.DataFrame, whole: str) -> None:
    lacking = _required(wanted, whole).join(compared, on=[*CELL, "metric"], how="anti", nulls_equal=True)
    if lacking.height or compared.is_empty():
        raise InputError(
            f"the baseline has nothing to compare with {_labels(lacking) or 'the run'}"
            + "".join(f" ({metric} on {dataset})" for metric, dataset in lacking.select("metric", "dataset").rows()[:1])
            + ": pair it with a method of the baseline by --pair NEW=OLD, or say what to check by --method or --metric"
        )


def _cell(row: Row) -> tuple[object, ...]:
    return tuple(row[name] for name in CELL)


def _labels(rows: pl.DataFrame) -> str:
    return ", ".join(dict.fromkeys(condition_label(*row) for row in rows.select(CELL[1:4]).rows()))
