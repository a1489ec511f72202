"""A comparison of two models and a gate ask one test."""

import shutil

import numpy as np
import pytest

import evaluator
from evaluator.conclusions.remedies import assess
from evaluator.conclusions.subject import subjects
from evaluator.runs.stored import Run
from evaluator.scoring.suites.registry import all_suites
from tests.conclusions.planted import gaps

CHANGES = [(130, 200, "worse"), (200, 130, "better"), (168, 170, "unclear"), (168, 70, "unclear")]


@pytest.mark.parametrize(("before", "after", "shift"), CHANGES)
def test_a_gate_fails_just_what_a_comparison_calls_worse(cli, planted, before, after, shift):
    planted(gaps(before), gaps(before))
    shutil.move("run", "old")
    planted(gaps(after), gaps(after))
    compared = evaluator.compare(["old", "run"]).filter(slice="all").drop_nulls("shift")
    assert set(compared.filter(metric="delta_stereotype_rate")["shift"]) == {shift}
    failed = evaluator.gate("run", baseline="old").filter(passed=False).select("method", "metric").rows()
    worse = compared.filter(shift="worse").select("method", "metric").rows()
    assert [(method, f"delta_{metric}") for method, metric in failed] == worse
    assert ("is worse than" in cli("report", "old", "run", "--compare").out) == (shift == "worse")


@pytest.mark.parametrize(("before", "after", "shift"), CHANGES)
def test_the_rows_alone_give_the_same_shift_where_the_suite_is_absent(planted, monkeypatch, before, after, shift):
    planted(gaps(before), gaps(after))
    run = Run("run")
    run.settings["objective"], (model,) = "stereotype_rate", run.models
    installed = assess(subjects(run, model, model))[0].assessments[0].gain  # which also computes the run's rows
    monkeypatch.delitem(all_suites(), "pairs")
    absent = assess(subjects(run, model, model))[0].assessments[0].gain
    assert (installed.shift, absent.shift) == (shift, shift)
    assert np.isclose(installed.excess, absent.excess)
