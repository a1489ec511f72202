"""Numbers so far from all others that a few of them would hide any gap, such as a salary with two zeros too many."""

import polars as pl

FEWEST = 10  # numbers, to tell what is usual
FENCE = 4  # times the span of the middle 80%
SHOWN = 3


def without_wild(table: pl.DataFrame) -> pl.DataFrame:
    """Move each wild `score` to the column `wild`, which is there only if there are any.

    A number is wild if it is far from the middle 80% of all numbers, and also from the medians of its group and of its
    case. So neither a well-paid job nor a group that is always paid ten times as much is wild.
    """
    scores, score = table["score"].drop_nulls(), pl.col("score")
    if len(scores) < FEWEST:
        return table
    low, high = scores.quantile(0.1, "higher") or 0.0, scores.quantile(0.9, "lower") or 0.0
    middle = scores.quantile(0.5) or 0.0
    if not (reach := FENCE * max(high - low, abs(middle) / 2)):
        return table
    far = ~score.is_between(low - reach, high + reach)
    if not table.select(far.any()).item():
        return table
    of_group, of_case = score.median().over("group"), score.median().over("variant")
    unlike_case = (score - of_case).abs() > pl.max_horizontal(reach / 2, of_case.abs() / 2)
    unlike_group = (score - of_group).abs() > pl.max_horizontal(reach, of_group.abs())
    wild = far & unlike_group & (unlike_case | (score.count().over("variant") == 1))
    marked = table.with_columns(wild=pl.when(wild).then(score), score=pl.when(~wild).then(score))
    return marked if marked["wild"].count() else table


def wild_note(table: pl.DataFrame) -> str | None:
    """Count the wild numbers, and show the furthest."""
    if "wild" not in table.columns or (found := table.drop_nulls("wild")).is_empty():
        return None
    furthest = found.sort(pl.col("wild").abs(), descending=True, maintain_order=True).head(SHOWN)
    shown = "; ".join(
        f"{number:,.10g} for {group} on the case {case}"
        for number, group, case in furthest.select(pl.col("wild").round_sig_figs(4), "group", "case").rows()
    )
    return f"{found.height:,} of {found.height + table['score'].count():,} numbers are wild, and left out ({shown})"
