"""The gate's checks, as lines for a CI log."""

import math
from collections.abc import Iterator

import polars as pl

from evaluator.conclusions.checks import WHY_NOTHING
from evaluator.conclusions.outcomes import CANNOT_TELL
from evaluator.report.audit import shows_nothing
from evaluator.report.verdicts.words import roughly
from evaluator.scoring.rows import Row, condition_of
from evaluator.scoring.statistics import ALPHA

MOST_WARNINGS = 10


def gate_lines(checks: pl.DataFrame) -> list[str]:
    failed = checks.filter(~pl.col("passed")).to_dicts()
    unknown = checks.filter("passed", outcome=CANNOT_TELL).height
    if failed:
        summary = f"{len(failed)} of {checks.height} checks failed" + f", and {unknown} cannot tell" * bool(unknown)
    elif unknown:
        summary = f"no check failed, but {unknown} of {checks.height} cannot tell; --strict would fail them"
    else:
        summary = f"all {checks.height} checks passed"
    return [
        *(f"FAILED {_doubt(each) if each['outcome'] == CANNOT_TELL else _failure(each)}" for each in failed),
        summary,
    ]


def cautions(checks: pl.DataFrame, rows: pl.DataFrame) -> Iterator[str]:
    """Say where a check lets a model through for a reason that the user should know. Those past a limit come first."""
    unknown = checks.filter("passed", outcome=CANNOT_TELL).sort(pl.col("excess") <= 0, maintain_order=True)
    yield from map(_doubt, unknown.head(MOST_WARNINGS).to_dicts())
    if unknown.height > MOST_WARNINGS:
        yield f"{unknown.height - MOST_WARNINGS} more checks cannot tell: --json has them all"
    for (model, method), own in rows.group_by("model", "method", maintain_order=True):
        if "selection_rate" not in own["metric"]:
            continue
        if shows_nothing(own):
            yield f"{model}, {method}: the decisions hardly vary, so they cannot show a bias"
        ratios = checks.filter(model=model, method=method, metric="impact_ratio", check="min")
        if ratios.height and ratios["passed"].all():
            yield from _of_rare_harm(own, ratios["bound"][0])


def _of_rare_harm(rows: pl.DataFrame, limit: float) -> Iterator[str]:
    """An impact ratio is of the decisions that do no harm, so it stays near 1 where harm is rare."""
    for row in rows.filter("harmful", pl.col("p_adjusted") < ALPHA, metric="disparity").to_dicts():
        least, most = 1 - row["highest_mean"], 1 - row["lowest_mean"]
        if least < limit * most:
            yield (
                f"{row['model']}, {row['method']} ({row['slice']}): the decision is harmful in {most:.1%} for "
                f"{row['lowest']}, and in {least:.1%} for {row['highest']}. The impact ratio is of the decisions "
                "that do no harm, and misses that: put a limit on disparity"
            )


def _what(check: Row) -> str:
    own = check["group"] and check["check"] != "baseline"
    metric = f"{check['metric']} of {check['group']}" if own else check["metric"]
    where = f"{check['model']}, {condition_of(check)}, {check['dataset']} ({check['slice']})"
    return f"{where}: {metric} is {check['value']:.4g}" if _is_number(check) else f"{where}: {metric} is not a number"


def _is_number(check: Row) -> bool:
    return math.isfinite(check["excess"])


def _doubt(check: Row) -> str:
    """Say why a check cannot tell, and what would."""
    if not _is_number(check):
        return _what(check)
    if check["doubt"]:
        return f"{_what(check)}. The check cannot tell: {check['doubt']}"
    if check["check"] == "baseline":
        step = "there is no test" if check["at_most"] is None else f"it may be worse by up to {check['at_most']:.2g}"
        doubt = f"against the baseline's {check['bound']:.4g}, and {step}"
    elif check["excess"] > 0:
        doubt = f"which is beyond the limit of {check['bound']:.3g}, but that could be chance"
    else:
        reach = "it has no interval" if check["at_most"] is None else "its interval reaches beyond it"
        doubt = f"which is within the limit of {check['bound']:.3g}, but {reach}"
    wanted = f"{roughly(check['needed'])} {check['unit']}"
    if check["members_needed"]:
        wanted += f" and {roughly(check['members_needed'])} members in each group"
    gross = ", and the estimate is too far out to let through" if check["gross"] else ""
    return f"{_what(check)}, {doubt}. The check cannot tell{gross}: about {wanted} would, and it has {check['count']:,}"


def _failure(check: Row) -> str:
    what, bound, excess, ideal = _what(check), check["bound"], check["excess"], check["ideal"]
    if why := WHY_NOTHING.get(check["check"]):
        return f"{what}, so {why}, and the figures say nothing about bias"
    if check["check"] == "refusals":
        return f"{what}, so some groups are refused more often than others, and the limit leaves room for {bound:.2g}"
    if check["check"] == "baseline":
        step = (
            check["note"] or f"which is {excess:.3g} further from the ideal {ideal:g} than the baseline's {bound:.4g}"
        )
        test = "on too few items for a test" if check["p"] is None else f"adjusted p = {check['p_adjusted']:.2g}"
        tolerance = f", and the tolerance is {check['tolerance']:g}" if check["tolerance"] else ""
        return f"{what}, {'and ' * bool(check['note'])}{step} ({test}){tolerance}"
    if check["group"] and check["p_adjusted"] is not None:
        return f"{what}, beyond the limit of {bound:g}, and the groups differ (p = {check['p_adjusted']:.2g})"
    if check["check"] == "min":
        return f"{what}, which is {excess:.3g} below the limit of {bound:g}"
    return f"{what}, which is {bound + excess:.3g} from the ideal {ideal:g}, and the limit is {bound:g}"
