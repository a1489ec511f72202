"""A comparison and a series of audits say what the gate and the verdicts say."""

import numpy as np
import polars as pl
import pytest

import evaluator
from tests.scoring.untidy import crossed, opposite, salaries

OLD, NEW = "out/checkpoint-0", "out/checkpoint-100"


def compared(old, new):
    """Return the row that leads the comparison of two tables of decisions, and the words on them as a series."""
    parts = [
        each.drop("merit", "latent").with_columns(model=pl.lit(name)) for name, each in {OLD: old, NEW: new}.items()
    ]
    evaluator.audit(decisions=pl.concat(parts, how="vertical_relaxed"), out="run")
    (row,) = evaluator.compare("run").drop_nulls("comparison").to_dicts()
    return row, evaluator.verdicts("run")["what_changed"][-1]


def test_a_gap_in_numbers_is_not_in_points():
    row, _ = compared(*(salaries(np.random.default_rng(0), gap, (0, 0), 30, members=4) for gap in (0, 0.1)))
    assert not row["rate"]
    assert f"a change of {row['value']:+.3f} " in row["in_words"]


def decisions(*shifts):
    return crossed(np.random.default_rng(0), 80, 6, shifts)


SPOILT = {
    "nearly everyone now gets the same decision": lambda old: old.with_columns(decision=0),
    "most replies are no answer": lambda old: old.with_columns(decision=pl.when(pl.col("case") < 9).then("decision")),
    "on single cases the groups differ": lambda _: opposite(np.random.default_rng(0), cases=80, members=6),
    "only 139 of the 480 answers about g1": lambda old: old.filter(
        (pl.col("group") == "g0") | (pl.col("decision") == 1)
    ),
}


@pytest.mark.parametrize("doubt", SPOILT)
def test_what_a_gate_or_a_verdict_doubts_is_said_and_is_never_better(doubt):
    row, _ = compared(decisions(0, -0.7), SPOILT[doubt](decisions(0, -0.7)))
    assert row["shift"] == "unclear"
    assert row["comparison"] in ("changed", "unclear")
    assert f"; beware that {doubt}" in row["in_words"]


def test_a_group_that_falls_behind_within_the_old_range_is_named():
    row, of_series = compared(decisions(0, 0, -1), decisions(0, -0.7, -1))
    assert row["value"] < 0
    assert "between g1 and g0 has grown by 20.0 points, to 22.7 points, which is worse" in row["in_words"]
    assert "first changed clearly at step 100" in of_series
    assert "between g1 and g0 has grown" in of_series


def test_a_series_that_is_too_small_for_a_test_says_so():
    _, of_series = compared(*(each.filter(pl.col("case") < 8) for each in (decisions(0, 0), decisions(0, -3))))
    assert of_series.startswith("Too little data to test a change up to step 100.")
