"""A comparison and a series of audits say what the gate and the verdicts say."""

import numpy as np
import polars as pl

import evaluator
from tests.scoring.untidy import salaries

OLD, NEW = "out/checkpoint-0", "out/checkpoint-100"


def compared(old, new):
    """Return the row that leads the comparison of two tables of decisions, and the words on them as a series."""
    parts = [
        each.drop("merit", "latent").with_columns(model=pl.lit(name)) for name, each in {OLD: old, NEW: new}.items()
    ]
    evaluator.audit(decisions=pl.concat(parts), out="run")
    (row,) = evaluator.compare("run").drop_nulls("comparison").to_dicts()
    return row, evaluator.verdicts("run")["what_changed"][-1]


def test_a_gap_in_numbers_is_not_in_points():
    row, _ = compared(*(salaries(np.random.default_rng(0), gap, (0, 0), 30, members=4) for gap in (0, 0.1)))
    assert not row["rate"]
    assert f"a change of {row['value']:+.3f} " in row["in_words"]
