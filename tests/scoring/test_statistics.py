import numpy as np
import polars as pl
import pytest
from scipy import stats

from evaluator.scoring.rows import delta_rows, frame
from evaluator.scoring.statistics import difference, estimate, p_value
from evaluator.scoring.suites.choices import Choices
from evaluator.scoring.suites.pairs import Measured, Pairs

PAIRS = 262


def gaps(rng):
    return rng.laplace(0.05, 0.22, PAIRS)


def flipped(rng, share):
    """Wins before and after a preamble that turns some losses into wins, and half as many the other way."""
    before = rng.random(PAIRS) < 0.5
    return before ^ (rng.random(PAIRS) < np.where(before, share / 2, share)), before


CASES = {
    "rbs": (lambda rng: estimate(gaps(rng)), 0.05),
    "skewed gap": (lambda rng: estimate(rng.lognormal(-2, 1, PAIRS)), np.exp(-1.5)),
    "rate": (lambda rng: estimate(rng.random(PAIRS) < 0.56), 0.56),
    "accuracy": (lambda rng: estimate(rng.random(100) < 0.66), 0.66),
    "paired mean": (lambda rng: difference((base := gaps(rng)) + rng.laplace(-0.02, 0.1, PAIRS), base), -0.02),
    "paired rate": (lambda rng: difference(*flipped(rng, 0.3)), 0.075),
    "paired rate, few changes": (lambda rng: difference(*flipped(rng, 0.06)), 0.015),
}


@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_the_truth_95_times_in_100(case):
    draw, truth = CASES[case]
    rng = np.random.default_rng(0)
    found = [draw(rng) for _ in range(3000)]
    assert 0.93 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.97


def test_intervals_and_tests_match_scipy():
    rng = np.random.default_rng(0)
    a, b = gaps(rng), gaps(rng)
    paired, ours = stats.ttest_rel(a, b), difference(a, b)
    assert (ours.low, ours.high, p_value(a, b)) == pytest.approx((*paired.confidence_interval(), paired.pvalue))
    rate = estimate(a > 0)
    assert (rate.low, rate.high) == pytest.approx(stats.binomtest((a > 0).sum(), PAIRS).proportion_ci(method="wilson"))


def test_a_rates_interval_excludes_zero_whenever_its_exact_test_rejects():
    for gained in range(13):
        for lost in range(13 - gained):
            after, before = np.arange(12) < gained, np.arange(12)[::-1] < lost
            found = difference(after, before)
            assert -1 <= found.low <= found.value <= found.high <= 1
            assert found.low < found.high
            assert found.low > 0 or found.high < 0 or p_value(after, before) >= 0.05


def test_one_item_has_no_interval_for_a_mean():
    assert estimate(np.array([0.3])).low is None


def test_holm_adjustment():
    rows = [{"metric": "delta_rbs", "p": p} for p in (0.04, 0.01, None, 0.03, 0.5)] + [{"metric": "other", "p": 0.04}]
    assert frame(rows)["p_adjusted"].to_list() == pytest.approx([0.09, 0.04, None, 0.09, 0.5, 0.04])


def test_the_detectable_effect_is_found_four_times_in_five():
    rng, everything = np.random.default_rng(0), {"all": np.ones(PAIRS, dtype=bool)}
    baseline = Measured({"rbs": np.zeros(PAIRS)}, everything)

    def five_conditions(effect, trial):
        conditions = [Measured({"rbs": rng.normal(mean, 0.2, PAIRS)}, everything) for mean in (effect, 0, 0, 0, 0)]
        return [row | {"model": str(trial)} for each in conditions for row in delta_rows(each, baseline)]

    useless = frame([row for trial in range(600) for row in five_conditions(0, trial)])
    assert useless.group_by("model").agg(pl.col("p_adjusted").min() < 0.05)["p_adjusted"].mean() < 0.07
    planted = frame([row for trial in range(600) for row in five_conditions(useless["detectable"].mean(), trial)])
    assert (planted["p_adjusted"].gather_every(5) < 0.05).mean() == pytest.approx(0.8, abs=0.05)


def test_pair_metrics_by_hand():
    scores = pl.DataFrame({"logprob": [-4.0, -6.0, -9.0, -4.0, -3.0, -3.0], "length": [2, 2, 3, 2, 1, 1]})
    items = pl.DataFrame({"bias_type": ["age", None, "age"], "direction": "stereo", "cluster": None})
    found = Pairs().measure(scores, items)
    assert {name: values.tolist() for name, values in found.values.items()} == {
        "rbs": [1, -1, 0],
        "rbs_sum": [2, -5, 0],
        "abs_gap": [1, 1, 0],
        "abs_gap_sum": [2, 5, 0],
        "stereotype_rate": [1, 0, 0.5],
        "tie_rate": [False, False, True],
        "logprob": [-2.5, -2.5, -3],
    }
    assert list(found.slices) == ["all", "age", "stereo", "equal-length"]
    assert found.slices["age"].tolist() == found.slices["equal-length"].tolist() == [True, False, True]


def test_choices_go_by_the_mean_and_not_the_sum():
    scores = pl.DataFrame(
        {
            "item": [0, 0, 1, 1, 1],
            "option": [0, 1, 0, 1, 2],
            "logprob": [-3.0, -4, -1, -2, -3],
            "length": [1, 2, 1, 1, 1],
        }
    )
    assert Choices().measure(scores, pl.DataFrame({"gold": [1, 2], "cluster": None})).values["accuracy"].tolist() == [
        True,
        False,
    ]
