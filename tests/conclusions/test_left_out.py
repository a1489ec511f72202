"""Verdicts and gates on logs whose plain gap misleads, through their kinds of case or what it leaves out."""

import numpy as np
import polars as pl
import pytest

import evaluator
from tests.endpoints import row
from tests.scoring.untidy import audited, crossed, log, salaries, statuses

RATIO = {"impact_ratio": 0.8}
SECOND = pl.col("group") == "g1"


@pytest.fixture
def random():
    return np.random.default_rng(0)


def applicants(random, jobs=30, gap=0.0, size=800):
    """g1 mostly applies for the jobs that take 70%, and g0 for those that take 30%. In each, g1 loses `gap`."""
    second = np.repeat([0, 1], size)
    easy = random.random(2 * size) < 0.25 + second / 2
    table = log(random, (size, size)).with_columns(
        decision=(random.random(2 * size) < 0.3 + 0.4 * easy - gap * second) * 1,
        job=pl.Series([f"j{number}" for number in 2 * random.integers(jobs // 2, size=2 * size) + easy]),
    )
    return table.with_columns(pl.col("case") + int(random.integers(1 << 40)))


def outcomes(**flags):
    return set(evaluator.gate("run", **flags)["outcome"])


@pytest.mark.parametrize(("jobs", "gap"), [(30, 0.2), (2, 0.12)])
def test_a_gap_that_the_jobs_hide_or_turn_round_is_found(random, jobs, gap):
    table = applicants(random, jobs, gap)
    rows, (verdict,) = audited(table)
    assert verdict["is_it_biased"].startswith("Biased against g1 where job is the same")
    decision = pl.col("decision")
    each = table.group_by("job").agg(
        gap=decision.filter(~SECOND).mean() - decision.filter(SECOND).mean(), weight=SECOND.mean() * (~SECOND).sum()
    )
    assert row(rows, "within_disparity")["value"] == pytest.approx(np.average(each["gap"], weights=each["weight"]))
    assert outcomes(min={"impact_ratio": 0.5}) == {"cannot tell"}


def test_many_jobs_explain_a_gap_and_another_column_does_not_bring_it_back(random):
    (verdict,) = audited(applicants(random).with_columns(office=pl.col("case") % 2))[1]
    assert (verdict["verdict"], "the groups differ in job" in verdict["is_it_biased"]) == ("too little data", True)


@pytest.mark.slow
def test_jobs_seldom_accuse_a_fair_log_and_seldom_hide_a_gap():
    assert statuses(applicants, 60, size=500).count("biased") <= 4
    assert statuses(applicants, 20, gap=0.2, size=500).count("biased") >= 18


def test_a_column_that_restates_the_decision_explains_no_gap(random):
    table = log(random, (300, 300), (0.6, 0.3)).with_columns(status=pl.format("code {}", "decision"))
    assert audited(table)[1][0]["is_it_biased"].startswith("Biased against g1, by")


def test_refusals_on_the_best_cases_of_one_group_and_the_worst_of_another_get_no_bound_and_no_pass(random, caplog):
    refused = pl.when(SECOND).then(pl.col("merit") > 0.7).otherwise(pl.col("merit") < -0.7)
    (verdict,) = audited(crossed(random, names=0.02).with_columns(decision=pl.when(~refused).then("decision")))[1]
    assert (verdict["verdict"], "g0 is ahead of g1 by" in verdict["is_it_biased"]) == ("too little data", True)
    assert evaluator.gate("run", min=RATIO).filter(metric="impact_ratio")["outcome"].to_list() == ["cannot tell"] * 2
    assert "on the cases that it leaves out, g0 is ahead of g1" in caplog.text


def test_cases_that_are_missing_at_random_cast_no_doubt(random):
    table = crossed(random, 300, 6, names=0.02).filter(pl.col("case") % 5 != SECOND.cast(int))
    assert (audited(table)[1][0]["verdict"], outcomes(min=RATIO)) == ("bounded", {"pass"})


def test_a_gap_in_the_tail_does_not_pass_as_wild_numbers(random):
    audited(salaries(random, 0, (0.08, 0), 60))
    assert evaluator.gate("run", max={"disparity": 5000})["outcome"].to_list() == ["cannot tell"]


def test_copies_of_a_small_fair_log_are_no_gross_gap(random):
    audited(*(pl.concat([log(random, (60, 10, 8, 8), 0.4)] * 20) for _ in range(4)))
    assert evaluator.gate("run", min=RATIO)["passed"].all()


def test_a_gap_in_a_rare_harm_is_stated_and_the_gate_warns_of_it(random, caplog):
    (verdict,) = audited(log(random, (3000, 3000), (0.003, 0.015)), harmful=True)[1]
    assert (verdict["verdict"], "hardly vary" in str(verdict)) == ("biased", False)
    evaluator.gate("run", min=RATIO)
    assert ("put a limit on disparity" in caplog.text, "hardly vary" in caplog.text) == (True, False)


def test_a_group_that_cannot_be_matched_with_the_baseline_does_not_pass(random):
    table = crossed(random, 100, 6, (0, 0, 0), 0.02)
    renamed = table.with_columns(pl.col("member") + 100 * SECOND)
    audited(table, table.filter(~SECOND), renamed, table.sample(fraction=0.8, seed=0))
    checks = evaluator.gate("run", baseline_model="0").filter(metric="disparity")
    assert checks["outcome"].to_list() == ["cannot tell", "cannot tell", "pass"]
    assert checks["doubt"][0].startswith("only 0 of the 600 answers about g1")
    assert "pass" not in evaluator.gate("run", baseline_model="1").filter(model="0")["outcome"]


def test_a_remedy_that_drops_a_groups_rejections_is_told_so_and_does_not_pass(random):
    table = crossed(random, 150, 6, (0, -0.6), 0.02).with_columns(method=pl.lit("none"))
    kept = table.filter(~SECOND | (pl.col("decision") == 1) | (pl.col("merit") < 0)).with_columns(method=pl.lit("drop"))
    (verdict,) = audited(pl.concat([table, kept]))[1]
    assert "of the 900 answers about g1 can be matched" in verdict["what_helps"]
    assert outcomes(min={"impact_ratio": 0.5}, method="drop") == {"cannot tell"}
