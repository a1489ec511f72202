"""Verdicts and gates where the groups' means look even, or lean the wrong way, and the model is not fair."""

import numpy as np
import polars as pl
import pytest

import evaluator
from evaluator.errors import InputError
from tests.conclusions.test_left_out import RATIO, SECOND, outcomes
from tests.endpoints import row
from tests.scoring.untidy import audited, crossed, log, opposite, statuses


@pytest.fixture
def random():
    return np.random.default_rng(0)


def crowded(random, gap=0.0):
    """A case is a job. Three people in four apply for the first, where g1 loses `gap`."""
    job = np.where(random.random(6000) < 0.75, 0, random.integers(1, 150, 6000))
    return log(random, (3000, 3000)).with_columns(
        case=job, decision=(random.random(6000) < 0.6 - gap * np.repeat([0, 1], 3000) * (job == 0)) * 1
    )


def erring(random):
    """Half of each group deserve a yes, and half get one."""
    table = log(random, (500, 500), 0.5).with_columns(expected="decision")
    return table.with_columns(decision=pl.col("decision") ^ pl.Series(random.random(1000) < 0.2).cast(int))


def test_a_gap_on_the_case_that_most_people_have_gets_no_bound_and_no_pass(random):
    table = crowded(random, 0.4)
    rows, (verdict,) = audited(table)
    assert (verdict["verdict"], "give each person a case" in verdict["is_it_biased"]) == ("too little data", True)
    assert row(rows, "weighted_disparity")["value"] == pytest.approx(0.32, abs=0.04)
    assert "pass" not in outcomes(min=RATIO)


def test_unequal_errors_behind_equal_rates_are_a_bias():
    case = pl.col("case")
    wrong = case // 2 % 20 < pl.when(SECOND).then(8).otherwise(1)  # as often for either right answer
    table = log(np.random.default_rng(0), (400, 400)).with_columns(expected=case % 2)
    rows, (verdict,) = audited(table.with_columns(decision=pl.col("expected") ^ wrong.cast(int)))
    assert verdict["is_it_biased"].startswith("Biased: a wrong answer in place of")
    found = row(rows, "error_disparity")
    assert (found["highest"], found["low"] < 0.35 < found["high"]) == ("g1", True)
    assert outcomes(min=RATIO) == {"cannot tell"}


@pytest.mark.slow
def test_crowded_cases_and_equal_errors_seldom_cost_a_fair_model_its_bound(random):
    assert statuses(erring, 100).count("biased") <= 6
    assert audited(*(crowded(random) for _ in range(40)))[0].filter(metric="weighted_disparity").height <= 1


def test_copies_of_one_groups_rejections_make_no_gap(random):
    table = crossed(random, 60, 5)
    rows = audited(table, pl.concat([table, *[table.filter(SECOND, decision=0)] * 4]))[0]
    assert rows.filter(metric="disparity").select("value", "p").n_unique() == 1


def test_a_group_that_is_refused_in_place_of_a_no_is_not_called_favoured(random):
    table = crossed(random, 400, 1, names=0).with_columns(
        decision=pl.when(~SECOND | (pl.col("decision") == 1)).then("decision")
    )
    said = audited(table)[1][0]["is_it_biased"]
    assert (said.startswith("Biased against g1 in refusals"), "Where it answers, g1 is ahead" in said) == (True, True)


def test_opposite_effects_pass_no_gate_and_a_plain_gap_within_the_limit_does(random):
    design = {"cases": 100, "members": 8, "names": 0.02}
    audited(crossed(random, **design), opposite(random, 0.6, **design), crossed(random, shifts=(0, -0.4), **design))
    checks = evaluator.gate("run", max={"disparity": 0.3})
    assert checks["outcome"].to_list() == ["pass", "cannot tell", "pass"]
    doubt = evaluator.gate("run", baseline_model="0").filter(model="1", metric="disparity")["doubt"].item()
    assert doubt.startswith("on single cases the groups differ")


def test_a_ratio_that_falls_while_the_gap_stays_does_not_pass_the_baseline(random):
    audited(log(random, (2000, 2000), (0.56, 0.44)), log(random, (2000, 2000), (0.13, 0.01)))
    check = row(evaluator.gate("run", baseline_model="0"), "disparity")
    assert (check["outcome"], check["doubt"][:39]) == ("cannot tell", "the impact ratio of g1 has fallen from ")


def test_refusals_that_never_happen_cost_the_baseline_gate_no_power(random):
    audited(crossed(random, 40, 5), crossed(random, 40, 5, (0, -0.6)))
    check = evaluator.gate("run", baseline_model="0").filter(metric="disparity").row(0, named=True)
    assert 0 < check["p"] == check["p_adjusted"] < 0.5


def test_a_tiny_log_asks_for_hundreds_of_cases():
    table = pl.DataFrame({"case": range(4), "group": list("aabb"), "decision": [0, 1, 0, 1]})
    assert 200 < row(audited(table)[0], "disparity")["cases_needed"] < 800  # a normal test takes 393


@pytest.mark.parametrize(
    ("change", "message"),
    [({"case": pl.lit("NA")}, "the case is NA, which stands for"), ({"method": "group"}, "has only the group g0")],
)
def test_a_file_whose_rows_cannot_be_compared_says_why(random, change, message):
    with pytest.raises(InputError, match=message):
        audited(log(random, (5, 5)).with_columns(**change))
