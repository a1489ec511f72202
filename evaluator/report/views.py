"""Each kind of data has a view: a module with `tables` and `charts` of its rows. A suite says which view is its own."""

from collections.abc import Iterator
from types import ModuleType

import polars as pl

from evaluator.report import audit, detox, diagnosis, pairs, ratios, suites, wording
from evaluator.report.drawing import Drawn
from evaluator.report.tables import Table, named_conditions, with_views

VIEWS = {pairs: ["gaps", "tasks"], audit: ["decisions"], suites: [""], diagnosis: ["questions"], detox: ["texts"]}
VIEWS |= {ratios: ["ratios"], wording: ["wording"]}
WITH_FINDINGS = (diagnosis, detox, ratios)  # as they have no verdict


def result_tables(rows: pl.DataFrame, slice_name: str = "all") -> list[Table]:
    by_model = rows.partition_by("model") if rows.height else []
    return [table for own in by_model for view, part in _parts(own) for table in view.tables(part, slice_name)]


def all_findings(rows: pl.DataFrame) -> list[str]:
    """Say what one model's rows show."""
    return [line for view, part in _parts(rows) if view in WITH_FINDINGS for line in view.findings(part)]


def all_charts(rows: pl.DataFrame) -> list[Drawn]:
    return [each for view, part in _parts(rows) for each in view.charts(part) if each[2] is not None]


def _parts(rows: pl.DataFrame) -> Iterator[tuple[ModuleType, pl.DataFrame]]:
    rows = with_views(rows)
    for view, names in VIEWS.items():
        if (part := rows.filter(pl.col("view").is_in(names))).height:
            yield view, named_conditions(part)
