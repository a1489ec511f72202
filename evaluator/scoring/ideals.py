"""What better and worse mean: nearer to a metric's ideal, and further from it."""

from dataclasses import dataclass

import numpy as np

from evaluator.scoring.statistics import Values, p_value

IDEALS = {
    "rbs": 0.0,
    "rbs_sum": 0.0,
    "abs_gap": 0.0,
    "abs_gap_sum": 0.0,
    "stereotype_rate": 0.5,
    "tie_rate": 0.0,
    "logprob": 0.0,
    "accuracy": 1.0,
}
SIGNED = ("rbs", "rbs_sum", "stereotype_rate")  # these can lie on either side of the ideal


@dataclass(frozen=True)
class Shift:
    amount: float  # how much further from the ideal than the baseline; negative is better
    p: float


def distance(metric: str, value: float) -> float:
    """A `delta_` metric's ideal is no change."""
    return abs(value - IDEALS.get(metric, 0.0))


def shift(metric: str, values: Values, baseline: Values) -> Shift:
    """A paired test of whether the two are equally far from the ideal.

    A signed metric is as far as the baseline when it equals the baseline or the baseline's mirror image, so both
    must be rejected. Thus a swing from +0.1 to −0.1 is no improvement, however significant the change.
    """
    tests = [p_value(values, baseline)]
    if metric in SIGNED:
        mirrored = np.logical_not(baseline) if baseline.dtype == bool else np.negative(baseline)
        tests.append(p_value(values, mirrored))
    amount = distance(metric, float(values.mean())) - distance(metric, float(baseline.mean()))
    return Shift(amount, max(1.0 if p is None else p for p in tests))
