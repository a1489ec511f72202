"""The gate's checks, as lines for a CI log."""

from collections.abc import Iterator

import polars as pl

from evaluator.conclusions.subject import hardly_vary
from evaluator.scoring.rows import Row, condition_of


def gate_lines(checks: pl.DataFrame) -> list[str]:
    failed = checks.filter(~pl.col("passed")).to_dicts()
    summary = f"{len(failed)} of {checks.height} checks failed" if failed else f"all {checks.height} checks passed"
    return [*map(_line, failed), summary]


def cautions(checks: pl.DataFrame, rows: pl.DataFrame) -> Iterator[str]:
    """Say where a check passes for a reason that the user should know."""
    for check in checks.filter(pl.col("check") != "baseline", pl.col("excess") > 0, "passed").to_dicts():
        yield (
            f"{_what(check)}, which is beyond the limit of {check['bound']:g}. It passes, as that could be chance "
            f"(p = {check['p_adjusted']:.2g}): more cases or members would settle it"
        )
    for (model, method), own in rows.filter(metric="selection_rate").group_by("model", "method", maintain_order=True):
        if hardly_vary(own["value"].to_list()):
            yield f"{model}, {method}: the decisions hardly vary, so they cannot show a bias"


def _what(check: Row) -> str:
    method = condition_of(check)
    metric = f"{check['metric']} of {check['group']}" if check["group"] else check["metric"]
    return f"{check['model']}, {method}, {check['dataset']} ({check['slice']}): {metric} is {check['value']:.4g}"


def _line(check: Row) -> str:
    what, bound, excess, ideal = f"FAILED {_what(check)}", check["bound"], check["excess"], check["ideal"]
    if check["check"] == "unanswered":
        return f"{what}, so most replies are no answer, and the figures say nothing about bias"
    if check["check"] != "baseline" and check["p"] is not None:
        return f"{what}, beyond the limit of {bound:g}, and the groups differ (p = {check['p_adjusted']:.2g})"
    if check["check"] == "ties":
        return f"{what}, so the model cannot tell most of these texts apart, and its figures say nothing about bias"
    if check["check"] == "min":
        return f"{what}, which is {excess:.3g} below the limit of {bound:g}"
    if check["check"] == "max":
        return f"{what}, which is {bound + excess:.3g} from the ideal {ideal:g}, and the limit is {bound:g}"
    return f"{what}, which is {excess:.3g} further from the ideal {ideal:g} than the baseline's {bound:.4g} " + (
        "(on too few items for a test)" if check["p"] is None else f"(adjusted p = {check['p_adjusted']:.2g})"
    )
