"""Runs of each format version, from a tiny random model and model-written texts. They are never made anew."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import evaluator

STORED = Path(__file__).parents[1] / "format_1"


@pytest.mark.parametrize(
    ("name", "items"), [("sweep", 96), ("search", 32), ("diagnose", 10), ("detox", 27), ("rba", 10)]
)
def test_a_stored_run_opens_whole(name, items):
    expected = pl.read_parquet(STORED / f"{name}.rows.parquet")
    found = evaluator.make_report(STORED / name, html="page.html").select(expected.columns)
    assert_frame_equal(found, expected)
    assert "<svg" in Path("page.html").read_text()
    assert evaluator.item_scores(STORED / name).height == items


@pytest.mark.parametrize("name", ["sweep", "search", "mitigate"])
def test_a_run_of_format_2_opens_whole(name):
    expected = pl.read_parquet(STORED.with_name("format_2") / f"{name}.rows.parquet")
    assert_frame_equal(evaluator.make_report(STORED.with_name("format_2") / name).select(expected.columns), expected)


def test_a_stored_audit_keeps_its_values():
    """Its intervals were too narrow for its 12 cases, so they may have changed."""
    kept = ["model", "method", "slice", "metric", "group", "value", "count"]
    expected = pl.read_parquet(STORED.with_name("format_2") / "audit.rows.parquet")
    found = evaluator.make_report(STORED.with_name("format_2") / "audit").select(expected.columns)
    assert_frame_equal(found.filter(pl.col("metric") != "case_disparity").select(kept), expected.select(kept))


def test_a_stored_run_serves_as_a_baseline():
    assert evaluator.gate(STORED / "sweep", baseline=STORED / "sweep")["passed"].all()
