"""A small seeded part of benchmarks/calibration.py."""

import polars as pl
import pytest

from benchmarks.calibration import calibration, tidy


def shares(rows):
    return dict(rows.group_by("what").agg(pl.mean("so")).rows())


def test_random_designs_hold_their_levels():
    found = shares(calibration(48, most_cases=100))
    assert found["accused"] <= 0.06 and found["passed"] <= 0.05
    assert min(found[what] for what in ("gap", "disparity", "ratio")) >= 0.93
    assert found["found"] >= 0.3


@pytest.mark.slow
def test_each_family_of_designs_holds_its_levels_and_a_tidy_audit_keeps_its_power():
    for own in calibration(2000).partition_by("family"):
        found = shares(own)
        assert found["accused"] <= 0.06 and found.get("passed", 0) <= 0.05
        assert min(found.get(what, 1) for what in ("gap", "disparity", "ratio")) >= 0.93
    power, passed = tidy(100)
    assert power >= 0.8 and passed >= 0.9
