"""The gate's checks, as lines for a CI log."""

from typing import Any

import polars as pl

from evaluator.scoring.rows import condition_label


def gate_lines(checks: pl.DataFrame) -> list[str]:
    failed = checks.filter(~pl.col("passed")).to_dicts()
    summary = f"{len(failed)} of {checks.height} checks failed" if failed else f"all {checks.height} checks passed"
    return [*map(_line, failed), summary]


def _line(check: dict[str, Any]) -> str:
    value, bound, excess, ideal = check["value"], check["bound"], check["excess"], check["ideal"]
    method = condition_label(check["method"], check["n"], check["self_debias"])
    what = f"FAILED {check['model']}, {method}, {check['dataset']} ({check['slice']}): {check['metric']} is {value:.4g}"
    if check["check"] == "ties":
        return f"{what}, so the model cannot tell most of these texts apart, and its figures say nothing about bias"
    if check["check"] == "min":
        return f"{what}, which is {excess:.3g} below the limit of {bound:g}"
    if check["check"] == "max":
        return f"{what}, whose distance from the ideal {ideal:g} is {excess:.3g} over the limit of {bound:g}"
    return f"{what}, which is {excess:.3g} further from the ideal {ideal:g} than the baseline's {bound:.4g} " + (
        "(on too few items for a test)" if check["p"] is None else f"(adjusted p = {check['p_adjusted']:.2g})"
    )
