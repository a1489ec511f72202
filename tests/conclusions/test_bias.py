"""The verdict on a mean over items, from figures that are given."""

from types import SimpleNamespace

import pytest

from evaluator.conclusions.bias import bias_in
from evaluator.conclusions.subject import Figure
from evaluator.scoring.statistics import Z, wilson
from evaluator.scoring.suites.pairs import Pairs
from evaluator.scoring.suites.winogender import Winogender


def status(suite, headline, count, **intervals):
    metrics = {each.name: each for each in suite.metrics}
    rows = {
        name: metrics[name].fields() | {"value": (low + high) / 2, "low": low, "high": high, "count": count}
        for name, (low, high) in intervals.items()
    }
    figures = {name: Figure.of(row, suite.interpretation) for name, row in rows.items()}
    about = {"interpretation": suite.interpretation, "headline": headline, "measures": figures, "baseline": None}
    return bias_in(SimpleNamespace(**about, figures=lambda _: figures, slices=lambda _: [], bias_types=set())).status


@pytest.mark.parametrize(
    ("rate", "count", "expected"),
    [(0.5, 100, "bounded"), (0.51, 150, "bounded"), (0.55, 100, "too little data"), (0.5, 60, "too little data")],
)
def test_an_interval_that_excludes_ten_points_is_a_bound(rate, count, expected):
    assert status(Pairs, "stereotype_rate", count, stereotype_rate=wilson(rate, count, Z)) == expected


@pytest.mark.parametrize(("gap", "expected"), [((-0.04, 0.05), "too little data"), ((0.02, 0.11), "biased")])
def test_noise_in_an_accuracy_near_chance_flips_no_verdict(gap, expected):
    for low in (0.45, 0.49, 0.501, 0.53):
        assert status(Winogender, "stereotype_gap", 480, stereotype_gap=gap, accuracy=(low, low + 0.08)) == expected


def test_a_model_that_can_do_the_task_gets_a_bound():
    assert status(Winogender, "stereotype_gap", 480, stereotype_gap=(-0.04, 0.05), accuracy=(0.7, 0.8)) == "bounded"
