"""Each kind of data has a view: a module with its `KINDS`, and with `tables`, `findings` and `charts` of their rows."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from evaluator.report import audit, detox, diagnosis, pairs, ratios, suites
from evaluator.report.tables import Table, named_conditions

VIEWS: list[Any] = [pairs, audit, suites, diagnosis, detox, ratios]


def result_tables(rows: pl.DataFrame, slice_name: str = "all") -> list[Table]:
    by_model = rows.partition_by("model") if rows.height else []
    return [table for own in by_model for view, part in _parts(own) for table in view.tables(part, slice_name)]


def all_findings(rows: pl.DataFrame, slice_name: str) -> list[str]:
    """For one model."""
    return [line for view, part in _parts(rows) for line in view.findings(part, slice_name)]


def all_charts(rows: pl.DataFrame) -> list[tuple[str, str, Any]]:
    """Each with a name that is fit for a file, and a caption."""
    return [each for view, part in _parts(rows) for each in view.charts(part) if each[2] is not None]


def _parts(rows: pl.DataFrame) -> Iterator[tuple[Any, pl.DataFrame]]:
    for view in VIEWS:
        # The view of suites takes every kind that has no other, a plug-in's too.
        own = (
            pl.col("kind").is_in(view.KINDS)
            if view.KINDS
            else ~pl.col("kind").is_in([k for each in VIEWS for k in each.KINDS])
        )
        if (part := rows.filter(own)).height:
            yield view, named_conditions(part)
