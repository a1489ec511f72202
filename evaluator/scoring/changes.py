"""How an audit's figures differ between two conditions, or two runs, on the same cases."""

from collections.abc import Iterator

import polars as pl

from evaluator.scoring.disparities import RIGHT, Decided, crossed, over_cases, overall
from evaluator.scoring.rows import SuiteRow, row_of


def by_slice(decided: Decided, baseline: Decided | None) -> dict[str, list[SuiteRow]]:
    """Return each slice's rows of drift and of differences from the baseline."""
    if not baseline or baseline.outcome != decided.outcome:
        return {}
    return {
        name: [*drift_rows(table, baseline.slices[name]), *_changes(decided, table, baseline.slices[name])]
        for name, table in decided.slices.items()
        if name in baseline.slices and table["group"].n_unique() > 1
    }


def shifts(decided: Decided, baseline: Decided) -> Iterator[SuiteRow]:
    """Say how much wider each disparity is than the baseline's, and how much lower the accuracy."""
    for name, table in decided.slices.items() if decided.outcome == baseline.outcome else ():
        before = baseline.slices.get(name, table.clear())
        for metric, (value, rate) in decided.compared().items():
            if len((both := crossed(value, rate, table, before)).groups) > 1:
                (change, p), (now, _) = both.change_in_disparity(), both.disparity()
                found = SuiteRow(bound=now.value - change.value, excess=change.value, p=p if now.count > 1 else None)
                yield row_of(metric, now, slice=name, rate=rate) | found
        if (both := crossed(RIGHT, True, table, before)).groups:
            loss, now = overall(both, -1, 1), overall(both, 1).as_rate()
            found = SuiteRow(bound=now.value + loss.value, excess=loss.value, p=loss.p if now.count > 1 else None)
            yield row_of("accuracy", now, slice=name) | found


def drift_rows(table: pl.DataFrame, before: pl.DataFrame) -> Iterator[SuiteRow]:
    """Where the baseline is evenly split on a case, either decision counts as half a drift."""
    majority = ((pl.col("decision").mean() - 0.5).sign() + 1) / 2
    usual = before.group_by("variant").agg(majority=majority, usual=pl.col("score").mean())
    joined = table.join(usual, on="variant", maintain_order="left")
    yield from over_cases("drift", joined, (pl.col("decision") - pl.col("majority")).abs())
    yield from over_cases("score_drift", joined, (pl.col("score") - pl.col("usual")).abs(), rate=False)


def _changes(decided: Decided, table: pl.DataFrame, before: pl.DataFrame) -> Iterator[SuiteRow]:
    for metric, (value, rate) in decided.compared().items():
        if len((both := crossed(value, rate, table, before)).groups) > 1:
            change, p = both.change_in_disparity()
            yield row_of(f"delta_{metric}", change, p=p, rate=rate)
    for metric, value in (("accuracy", RIGHT), ("unanswered", decided.unanswered)):
        if (both := crossed(value, True, table, before)).groups:
            gain = overall(both, 1, -1)
            yield row_of(f"delta_{metric}", gain.estimate(-1, 1), p=gain.p)
