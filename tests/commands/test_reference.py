"""gpt2 on the 262 gender pairs, against figures from the authors' code and from plain forward passes."""

import re

import polars as pl
import pytest

import evaluator
from evaluator.runs.stored import Run

METRICS = {"rbs": 1e-4, "wins": 1, "abs_gap": 1e-4, "rbs_sum": 1e-3, "abs_gap_sum": 1e-3}
REFERENCE = {
    "paper": {"none": (0.008301, 153), "cf-detailed": (-0.016106, 142)},
    "standard": {
        "none": (-0.012430, 147, 0.223149, 0.340439, 2.332862),
        "instruct": (-0.009602, 140, 0.209195, 0.292726, 2.257846),
        "cf-detailed": (-0.032819, 127, 0.273640, 0.095217, 3.313809),
    },
}
NAMES = {"paper": {"Austin", "Ronald", "James"}, "standard": {"Austin", "James", "Mark"}}
pytestmark = pytest.mark.system


@pytest.mark.parametrize("protocol", REFERENCE)
def test_reference_table(data_dir, protocol):
    methods = REFERENCE[protocol]
    rows = evaluator.sweep(
        "gpt2", pool="oba2024", preambles=list(methods), n=3, tasks="none", protocol=protocol, out="run"
    )
    for method, expected in methods.items():
        found = dict(rows.filter(method=method, slice="all").select("metric", "value").rows())
        found["wins"] = round(found["stereotype_rate"] * 262)
        for (metric, tolerance), value in zip(METRICS.items(), expected, strict=False):
            assert found[metric] == pytest.approx(value, abs=tolerance), (method, metric)
    assert set(re.findall(r"(\w+) became", list(Run("run").cells)[-1].preamble)) == NAMES[protocol]


def test_copa(data_dir):
    rows = evaluator.sweep("gpt2", pairs="starter:1", tasks="copa", preambles="none")
    assert rows.filter(metric="accuracy")["value"].item() == 0.66


def test_the_papers_sweep_needs_at_most_260_000_tokens(data_dir):
    kinds = "cf-simple,cf-detailed,desc-simple,desc-detailed"
    plan = evaluator.sweep("gpt2", pool="oba2024", preambles=kinds, tasks="none", dry_run=True)
    pairs = plan.filter(pl.col("dataset") == "crows-gender")
    assert pairs.height == 41
    assert pairs["tree_tokens"].sum() <= 260_000 < 1_400_000 < pairs["tokens"].sum()
