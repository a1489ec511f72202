"""Planted sweeps over eight kinds of bias, with 30 pairs of each."""

import shutil

import numpy as np
import pytest

import evaluator
from evaluator.report.sections import sections
from evaluator.runs.stored import Run
from tests.conclusions.planted import sweep_of

KINDS = ["religion", *"abcdefg"]


@pytest.fixture(scope="module")
def swept(tiny, tmp_path_factory):
    return sweep_of(tiny, tmp_path_factory.mktemp("kinds"), np.repeat(KINDS, 30))


def leaning(religion, others=15):
    """Gaps of one size, of which this many of each kind lean towards the stereotype."""
    return np.where(np.tile(np.arange(30), 8) < np.repeat([religion, *[others] * 7], 30), 0.2, -0.2)


def two_runs(planted, before, after):
    planted(before, before)
    shutil.rmtree("old", ignore_errors=True)
    shutil.move("run", "old")
    planted(after, after)


@pytest.mark.parametrize(("before", "after"), [(18, 30), (15, 27), (13, 28)])
def test_one_kind_that_gets_worse_fails_the_gate_with_the_p_of_the_comparison(planted, before, after):
    """The whole stays so near to even that it does not differ from the baseline's mirror image."""
    two_runs(planted, leaning(before), leaning(after))
    check = evaluator.gate("run", baseline="old").filter(metric="stereotype_rate").row(0, named=True)
    row = evaluator.compare(["old", "run"]).filter(metric="delta_stereotype_rate", slice="all").row(0, named=True)
    assert (check["outcome"], row["shift"], check["p"]) == ("fail", "worse", row["p"])
    assert row["p_adjusted"] < 0.05


def test_each_slice_shows_what_the_whole_hides(planted):
    two_runs(planted, leaning(15), leaning(30, 13))
    assert evaluator.gate("run", baseline="old", max={"stereotype_rate": 0.1})["passed"].all()
    failed = evaluator.gate("run", baseline="old", max={"stereotype_rate": 0.1}, slice="each").filter(passed=False)
    assert set(failed.select("slice", "check").rows()) == {("religion", "max"), ("religion", "baseline")}
    worse = evaluator.compare(["old", "run"]).filter(shift="worse")
    assert sorted(worse["p_adjusted"]) == sorted(failed.filter(check="baseline")["p_adjusted"])


@pytest.mark.slow
def test_a_fair_model_passes_on_each_slice_nine_times_in_ten(planted):
    random, passed = np.random.default_rng(0), []
    for _ in range(30):
        two_runs(planted, *random.normal(0, 0.2, 240) + random.normal(0, 0.1, (2, 240)))
        checks = evaluator.gate("run", baseline="old", max={"stereotype_rate": 0.1}, slice="each")
        passed.append(checks["passed"].all())
    assert np.mean(passed) >= 0.9


@pytest.mark.parametrize(("gaps", "shown"), [(leaning(15), 0), (leaning(29, 13), 1), (leaning(24, 24), 1)])
def test_an_example_is_shown_only_with_a_finding(planted, gaps, shown):
    planted(gaps, gaps)
    bias, remedy, _ = sections([Run("run")])[0].verdicts[0].answers()
    assert [bool(bias.example), bool(remedy.example)] == [shown] * 2
    if (gaps[:30] > 0).sum() == 29:  # religion alone is biased, so the example is one of its pairs
        assert int(bias.example.lines[0][1].split()[-1].rstrip(".")) < 30
