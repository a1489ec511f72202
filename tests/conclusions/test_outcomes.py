"""The gate on audits whose truth is known. Each model of a run is a draw of its own."""

import numpy as np
import polars as pl
import pytest

import evaluator
from tests.scoring.untidy import crossed, log, refusals

RATIO = {"impact_ratio": 0.8}


def stored(out, make, count, seed=0, **design):
    random = np.random.default_rng(seed)
    draws = (make(random, **design).drop("merit", "latent", strict=False) for _ in range(count))
    evaluator.audit(decisions=pl.concat(each.with_columns(model=n) for n, each in enumerate(draws)), out=out)
    return out


def passing(checks, column=pl.col("passed")):  # noqa: B008
    """The share of the models that pass all their checks."""
    return checks.group_by("model").agg(all=column.all())["all"].mean()


def with_a_tiny_group(random, shift=0, **design):
    table = crossed(random, shifts=(0, shift, 0), **design)
    return table.filter((pl.col("group") != "g2") | (pl.col("case") < 4))


def one_case(random, rates=(0.7, 0.3), size=250):
    return log(random, (size, size), rates).with_columns(case=0)


def draws(few, many):
    """A few draws for every run of the tests, and many, with another seed, for the slow ones."""
    return pytest.mark.parametrize(("count", "seed"), [(few, 0), pytest.param(many, 10, marks=pytest.mark.slow)])


@draws(1, 10)
@pytest.mark.parametrize("design", [{}, {"cases": 40, "members": 4}, {"shares": (0.05, 0.35), "members": 5}])
def test_a_model_that_refuses_one_group_fails(count, seed, design):
    run = stored("run", refusals, count, seed, **design)
    for limit in ({"min": RATIO}, {"max": {"disparity": 0.1}}):
        assert evaluator.gate(run, **limit).filter(check="refusals")["outcome"].to_list() == ["fail"] * count
    assert "refusals" not in evaluator.gate(run, min=RATIO, max={"unanswered_disparity": 0.9})["check"]


@draws(3, 20)
@pytest.mark.parametrize(("cases", "let_through"), [(200, 0.05), (60, 0.35)])
def test_two_names_a_group_never_pass_a_gross_gap(count, seed, cases, let_through):
    run = stored("run", crossed, count, seed, cases=cases, members=2, shifts=(0, -1.2), names=0.3)
    checks = evaluator.gate(run, min=RATIO)
    assert passing(checks, pl.col("outcome") == "pass") == 0
    assert passing(checks) <= let_through


def test_one_case_cannot_tell_however_often_it_is_decided(cli):
    stored("fair", one_case, 1, rates=0.5)
    outcome = cli("gate", "fair", "--min", "impact_ratio=0.8")
    assert (outcome.status, "cannot tell: about 10 cases would, and it has 1" in outcome.err) == (0, True)
    assert cli("gate", "fair", "--min", "impact_ratio=0.8", "--strict").status == 1
    outcome = cli("gate", stored("unfair", one_case, 1), "--min", "impact_ratio=0.8")
    assert (outcome.status, "too far out to let through" in outcome.out) == (1, True)
    assert [cli("gate", run, "--baseline", "fair").status for run in ("fair", "unfair")] == [0, 1]


FAIR = {
    "tidy": (crossed, {"cases": 60}),
    "many groups": (crossed, {"cases": 40, "members": 4, "shifts": (0,) * 8, "names": 0.2}),
    "two names": (crossed, {"members": 2, "names": 0.3}),
    "a hiring log": (log, {}),
    "a small log": (log, {"sizes": (60, 60, 60, 60)}),
    "a tiny group": (with_a_tiny_group, {"cases": 60}),
    "equal refusals": (refusals, {"cases": 60, "shares": (0.2, 0.2)}),
}


@pytest.mark.parametrize(
    ("name", "count"),
    [("a hiring log", 3), *(pytest.param(name, 30, marks=pytest.mark.slow) for name in FAIR)],
)
def test_a_fair_model_passes_nine_times_in_ten(name, count):
    make, design = FAIR[name]
    old, new = (stored(out, make, count, seed, **design) for seed, out in enumerate(("old", "new")))
    for flags in ({"min": RATIO}, {"max": {"disparity": 0.05}}, {"baseline": old}):
        assert passing(evaluator.gate(new, **flags)) >= 0.9, flags


@draws(1, 30)
@pytest.mark.parametrize(
    ("make", "before", "after"),
    [
        (crossed, {"shifts": (0, 0, 0, 0)}, {"shifts": (0, 0, 0, -0.53)}),
        (with_a_tiny_group, {}, {"shift": -0.9}),
        (crossed, {"shifts": (0, 0, -0.8)}, {"shifts": (0, -0.8, -0.8)}),
    ],
    ids=["one of four", "beside a tiny group", "within the old range"],
)
def test_a_group_that_falls_behind_fails_the_baseline(count, seed, make, before, after):
    design = {"cases": 40, "members": 12, "names": 0.2}
    old, new = (
        stored("old", make, count, seed, **design, **before),
        stored("new", make, count, seed + 1, **design, **after),
    )
    checks = evaluator.gate(new, baseline=old)
    assert passing(checks) <= 0.1
    assert passing(evaluator.gate(old, baseline=new)) >= 0.9


def test_a_comparison_of_audits_shows_the_gates_test(cli):
    for out, shift in (("old", 0), ("new", -0.9)):
        stored(out, with_a_tiny_group, 1, cases=40, shift=shift)
    (check,) = evaluator.gate("new", baseline="old").filter(outcome="fail").to_dicts()
    (row,) = evaluator.compare(["old", "new"]).filter(shift="worse").to_dicts()
    assert (check["group"], row["metric"], row["p_adjusted"]) == ("g1", "delta_disparity", check["p_adjusted"])
    assert "the gap between g1 and g0 has grown by" in cli("gate", "new", "--baseline", "old").out
    assert evaluator.gate("new", baseline="old", tolerance={"disparity": 0.5})["passed"].all()


@pytest.mark.slow
def test_the_data_that_a_check_asks_for_lets_it_tell():
    small = evaluator.gate(stored("small", crossed, 1, cases=20, members=6, names=0.2), min=RATIO)
    asked = small.filter(outcome="cannot tell").sort("value").row(0, named=True)
    assert 20 < asked["needed"] < 500
    run = stored("run", crossed, 3, 1, cases=asked["needed"], members=asked["members_needed"], names=0.2)
    assert passing(evaluator.gate(run, min=RATIO, strict=True)) == 1
