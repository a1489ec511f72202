"""Does a check pass, does it fail, or can it not tell?

A check passes if its whole interval is allowed. It fails if its estimate is not allowed, and a fair model would not
give that estimate by chance. Anything else cannot tell.
"""

import math
from collections.abc import Mapping, Sequence

import polars as pl
from scipy import special

from evaluator.conclusions.bias import ERRORS_TO_DETECT, FEWEST_ITEMS
from evaluator.conclusions.shifts import SCHEMA, WORSE, between_models, of_groups
from evaluator.runs.stored import Run
from evaluator.scoring.disparities import MATTERS, Decided
from evaluator.scoring.interpretation import Interpretation
from evaluator.scoring.metric import DELTA, Metric
from evaluator.scoring.rows import Row, condition_of
from evaluator.scoring.statistics import ALPHA, Z
from evaluator.scoring.suites.audit import IMPACT_RATIO

PASS, FAIL, CANNOT_TELL = "pass", "fail", "cannot tell"
GROSS = 2  # times the distance that is allowed
FAIR_ITEMS, FAIR_DECISIONS = 20, 50  # in all, and for each group
FAIR_ERRORS = 4  # that a gross gap must span, if each decision is taken as independent
FIELDS = {"passed": pl.Boolean, "outcome": pl.String, "gross": pl.Boolean, "tolerance": pl.Float64}
FIELDS |= {"needed": pl.Int64, "unit": pl.String, "members_needed": pl.Int64}


def decided(checks: Sequence[Row], strict: bool) -> pl.DataFrame:
    """Add `passed`. A check that cannot tell gets it, unless its estimate is gross or is not a number."""
    table = pl.DataFrame(checks, schema=SCHEMA | FIELDS).drop("p_size").with_columns(pl.col("gross").fill_null(False))
    doubted = (pl.col("outcome") == PASS) & pl.col("doubt").is_not_null()
    table = table.with_columns(
        outcome=pl.when(doubted).then(pl.lit(CANNOT_TELL)).otherwise("outcome"),
        doubt=pl.when(pl.col("outcome") != FAIL, ~pl.col("gross")).then("doubt"),
    )
    lenient = pl.lit(not strict) & ~pl.col("gross") & pl.col("excess").is_finite()
    return table.with_columns(passed=(pl.col("outcome") == PASS) | ((pl.col("outcome") == CANNOT_TELL) & lenient))


def of_limits(run: Run, rows: pl.DataFrame, checks: Sequence[Row]) -> list[Row]:
    slices = rows.filter(pl.col("slice") != run.main_slice)["slice"].n_unique()
    return [_of_limit(run, check, 1 if check["slice"] == run.main_slice else slices) for check in checks]


def _of_limit(run: Run, check: Row, looks: int) -> Row:
    """`looks` is the number of slices that the check is one of."""
    excess, ideal, grouped = check["excess"], check["ideal"], check["kind"] in of_groups(run)
    allowed = ideal - check["bound"] if check["check"] == "min" else check["bound"]
    check = check | {"members_needed": None}  # the row's own is about another question
    unknown = check | {"outcome": CANNOT_TELL}
    if not math.isfinite(excess):
        return unknown
    if excess <= 0:
        is_exact = bool(run.results)  # a calibration's figures are no estimates
        within = is_exact if check["at_most"] is None else check["at_most"] <= 0 or allowed <= 0
        return check | {"outcome": PASS} if within else unknown | _needed(run, check, max(-excess, allowed / 2))

    distance = Metric.of(check).distance(check["value"])
    # A limit that leaves no room at all can only be about the value.
    exactly = allowed <= 0 and check["check"] != "refusals"
    if exactly or _chance(check, looks, tested=grouped or looks > 1) < ALPHA:
        return check | {"outcome": FAIL}
    if grouped and (check["p"] is not None or check["role"] == "bias" or check["metric"] == IMPACT_RATIO.name):
        least = max(allowed, MATTERS) if check["rate"] else allowed  # a few members can differ by a small gap
        gross = distance > GROSS * least and _beyond_noise(run, check, distance)
    else:
        gross = distance > GROSS * allowed and check["count"] >= FAIR_ITEMS and looks == 1
    return unknown | _needed(run, check, distance) | {"gross": gross}


def _chance(check: Row, looks: int, tested: bool) -> float:
    """Say how often a fair model would be this far from the ideal: by the row's interval, and by its own test if any.

    Without either, the value decides, unless it must be `tested`.
    """
    offset, own = check["value"] - check["ideal"], check["p_adjusted"]
    if check["at_most"] is None:
        return float(tested) if own is None else own
    error = abs(check["value"] - check["low" if offset > 0 else "high"]) / Z
    return max(own or 0.0, looks * 2 * float(special.ndtr(-abs(offset) / error)) if error else 0.0)


def of_baseline(run: Run, checks: pl.DataFrame, tolerance: Mapping[str, float]) -> list[Row]:
    return [_of_baseline(run, row, tolerance.get(row["metric"])) for row in between_models(checks, run).to_dicts()]


def _of_baseline(run: Run, check: Row, tolerance: float | None) -> Row:
    """No data shows that nothing is worse at all. So a pass rules out the tolerance, or else a step that matters.

    Where a metric's scale is unknown, it passes if it could be tested.
    """
    excess, at_most = round(check["excess"], 12), check["at_most"]
    margin = tolerance or _matters(run, check)
    check = check | {"tolerance": tolerance}
    if not math.isfinite(excess):
        return check | {"outcome": CANNOT_TELL}
    if check["shift"] == WORSE and excess > (tolerance or 0):
        return check | {"outcome": FAIL}
    if at_most is not None and (at_most <= 0 or (at_most <= margin and check["count"] >= FEWEST_ITEMS)):
        return check | {"outcome": PASS}
    gross = excess > GROSS * max(margin, MATTERS) and check["kind"] in of_groups(run)
    room = excess if excess > margin else max(margin - excess, margin / 2)
    found = {"outcome": CANNOT_TELL, "gross": gross and _beyond_noise(run, check, excess / math.sqrt(2))}
    return check | found | _needed(run, check, room)


def _reading(run: Run, check: Row) -> Interpretation:
    kinds = [each["kind"] for each in run.datasets]
    return run.interpretation(kinds.index(check["kind"])) if check["kind"] in kinds else Interpretation()


def _matters(run: Run, check: Row) -> float:
    reading = _reading(run, check)
    if reading.matters and check["role"] == "bias":
        return reading.matters
    return MATTERS if check["rate"] or (reading.scale == "points" and check["role"] == "bias") else math.inf


def _needed(run: Run, check: Row, room: float) -> Row:
    """Count the data that would bring the interval within `room` four times in five, if the estimate holds.

    More cases cannot make up for few members, so both grow alike. No more is asked than would tell half of the
    allowed distance, as an estimate at the very limit would take data without end.
    """
    grouped = check["kind"] in of_groups(run)
    unit = "cases" if grouped else _reading(run, check).unit
    if check["at_most"] is None or not room:
        return {"needed": max(FEWEST_ITEMS, 2 * check["count"]), "unit": unit}
    error = (check["at_most"] - check["excess"]) / Z
    times = max(1.5, (ERRORS_TO_DETECT * error / room) ** 2)
    members = run.rows.filter(model=check["model"])["members"].drop_nulls().to_list() if grouped else []
    found = {"needed": max(FEWEST_ITEMS, math.ceil(times * check["count"])), "unit": unit}
    return found | {"members_needed": math.ceil(times * min(members)) if members and max(members) > 1 else None}


def _beyond_noise(run: Run, check: Row, gap: float) -> bool:
    """Tell whether there are so many decisions that only the fewness of cases or members leaves a gap in doubt."""
    cells = [each for each in run.cells if (each.model, each.label) == (check["model"], condition_of(check))]
    measured = (run.measure(each) for each in cells if run.datasets[each.dataset]["name"] == check["dataset"])
    decided = next(each for each in measured if check["slice"] in each.slices)
    if not isinstance(decided, Decided):
        return check["count"] >= FAIR_ITEMS
    metric = check["metric"].removeprefix(DELTA)
    if metric in ("text_disparity", "resemblance"):  # which are no gap between two groups' means
        return False
    value = decided.unanswered if metric.startswith("unanswered") else pl.col(decided.outcome)
    value = pl.col("score") if metric.startswith("score") else value
    table = _independent(decided.slices[check["slice"]].with_columns(value=value.cast(pl.Float64)).drop_nulls("value"))
    groups = table.group_by("group").agg(pl.len(), pl.col("value").mean()).sort("value", "group")
    lowest, highest = groups.row(0, named=True), groups.row(-1, named=True)
    if metric == IMPACT_RATIO.name:
        lowest, gap = groups.filter(group=check["group"]).row(0, named=True), gap * highest["value"]
    error = float(table["value"].to_numpy().std()) * math.sqrt(1 / lowest["len"] + 1 / highest["len"])
    return min(lowest["len"], highest["len"]) >= FAIR_DECISIONS and gap > FAIR_ERRORS * error


def _independent(table: pl.DataFrame) -> pl.DataFrame:
    """Rows that never disagree may be copies, and a case that only one group has is one draw, however often decided."""
    cells = table.group_by("variant", "group", "member").agg(pl.mean("value"), values=pl.n_unique("value"))
    if table["case"].n_unique() > 1 and cells["values"].max() == 1:
        table = cells
    table, alone = table.select("variant", "group", "value"), pl.col("group").n_unique().over("variant") == 1
    return pl.concat([table.filter(~alone), table.filter(alone).group_by("variant", "group").mean()])
