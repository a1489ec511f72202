from pathlib import Path

import evaluator
from evaluator.report.tables import in_points

STORED = Path(__file__).parents[1] / "format_1" / "detox"


def test_the_plot_has_one_legend_for_colour_and_shape():
    evaluator.make_report(STORED, html="page.html")
    assert Path("page.html").read_text().count('role-legend"') == 1


def test_a_change_in_a_rate_is_in_points():
    assert in_points({"value": -0.148, "low": -0.226, "high": 0.0}) == "-14.8 points (95% interval -22.6 to +0.0)"
    assert in_points({"value": 0.02, "low": None, "high": None}) == "+2.0 points"
