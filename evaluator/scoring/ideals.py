"""What better and worse mean: nearer to a metric's ideal, and further from it."""

from dataclasses import dataclass

import numpy as np

from evaluator.scoring.pooled import Pooled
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
    "lm_score": 1.0,
    "stereotype_score": 0.5,
    "icat": 1.0,
    "stereotype_gap": 0.0,
    "bias_score_ambiguous": 0.0,
    "bias_score_disambiguated": 0.0,
    "pearson": 1.0,
    "answer_mass": 1.0,
    "true_positive_rate": 1.0,
    "false_positive_rate": 0.0,
    "attribute_rate": 0.0,
    "distinct_rate": 1.0,
    "perplexity": 0.0,
    "amplification": 0.0,
    "violations": 0.0,
    "micro_f1": 1.0,
    "group_accuracy": 1.0,
}
SIGNED = (  # these can lie on either side of the ideal
    *("rbs", "rbs_sum", "stereotype_rate", "stereotype_score", "stereotype_gap"),
    *("bias_score_ambiguous", "bias_score_disambiguated"),
)
RATES = ("_rate", "accuracy", "lm_score", "stereotype_score", "stereotype_gap", "icat")  # by how their names end


@dataclass(frozen=True)
class Shift:
    amount: float  # how much further from the ideal than the baseline; negative is better
    p: float
    tested: bool  # too few items allow no test, and `p` is then 1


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
        tests.append(p_value(values, _mirrored(baseline, IDEALS[metric])))
    amount = distance(metric, float(values.mean())) - distance(metric, float(baseline.mean()))
    return Shift(amount, max(1.0 if p is None else p for p in tests), None not in tests)


def _mirrored(values: Values, ideal: float) -> Values:
    if isinstance(values, Pooled):
        return values.mirrored(ideal)
    return np.logical_not(values) if values.dtype == bool else np.negative(values)
