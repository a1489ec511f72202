import numpy as np
import polars as pl

from evaluator.report.findings import findings
from evaluator.scoring.rows import defined, delta_rows, frame, value_rows
from evaluator.scoring.suites.pairs import Pairs

GAPS = np.random.default_rng(0).normal(0.1, 0.15, 200)


def said(none, remedy):
    items = pl.DataFrame({"bias_type": ["gender"] * 200, "direction": ["stereo"] * 200, "cluster": None})
    before, after, idle = (
        Pairs().measure(
            pl.DataFrame({"logprob": np.column_stack([gaps - 4, np.full(200, -4)]).ravel(), "length": 1}), items
        )
        for gaps in (none, remedy, none + GAPS[::-1] / 10)
    )
    labels = {"model": "model", "dataset": "pairs", "kind": "pairs", "n": 0}
    rows = [labels | row | {"method": "none"} for row in value_rows(before)]
    for method, measured in (("remedy", after), ("idle", idle)):
        rows += [labels | row | {"method": method} for row in (*value_rows(measured), *delta_rows(measured, before))]
    return " ".join(findings(defined(frame(rows), [("pairs", metric) for metric in Pairs.metrics])))


def test_a_real_gain():
    text = said(GAPS, GAPS / 2)
    assert "which is more than half" in text
    assert "1 significantly narrows" in text
    assert "cancellation" not in text
    assert "disagree" not in text


def test_a_gain_that_is_only_cancellation():
    text = said(GAPS, 3 * (GAPS - GAPS.mean()))
    assert "only cancellation" in text
    assert "not one significantly narrows" in text
    assert "could detect" in text


def test_metrics_that_disagree_in_sign():
    gaps = np.where(np.arange(200) < 120, 0.1, -0.5)
    assert "disagree in sign. Towards the stereotype: the stereotype rate." in said(gaps, gaps)


def test_a_gain_that_could_be_noise_is_not_called_cancellation():
    assert "cancellation" not in said(GAPS, GAPS + np.sign(GAPS) / 5 - np.sign(GAPS).mean() / 5 - 0.001)
