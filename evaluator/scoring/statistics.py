"""Means and rates with their 95% intervals, and paired tests. The same values always give the same figures."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from evaluator.scoring.pooled import Pooled

Plain = NDArray[np.float64] | NDArray[np.bool_]  # one for each independent item; booleans make a rate
Values = Plain | Pooled
ALPHA = 0.05
Z = float(special.ndtri(0.975))


class Shares(np.ndarray):
    """The items of a rate, where ties make some of them fractions. They get a rate's interval and test."""


def as_shares(values: NDArray[np.float64]) -> Plain:
    """Mark values from 0 to 1 as the items of a rate."""
    return values > 0 if ((values == 0) | (values == 1)).all() else values.view(Shares)


def is_rate(values: Plain) -> bool:
    return values.dtype == bool or isinstance(values, Shares)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None
    high: float | None
    count: int


def estimate(values: Values) -> Estimate:
    """Student's t interval for a mean and on a bootstrap's standard error, and Wilson's for a rate."""
    count, mean = len(values), float(values.mean())
    if isinstance(values, Pooled):
        count, (error, freedom) = values.count, values.error()
        if not error:  # resamples that are all alike tell nothing
            return Estimate(mean, None, None, count)
        half = float(special.stdtrit(freedom, 0.975)) * error
        return Estimate(mean, max(mean - half, values.bounds[0]), min(mean + half, values.bounds[1]), count)
    if is_rate(values):
        return Estimate(mean, *wilson(mean, count, Z), count)
    if count < 2:
        return Estimate(mean, None, None, count)
    half = float(special.stdtrit(count - 1, 0.975)) * standard_error(values)
    return Estimate(mean, mean - half, mean + half, count)


def wilson(rate: float, size: float, quantile: float) -> tuple[float, float]:
    """Return the ends of Wilson's interval for a rate among `size` independent items."""
    centre = (rate + quantile**2 / (2 * size)) / (1 + quantile**2 / size)
    variance = max(rate * (1 - rate), 0) / size + quantile**2 / (4 * size**2)
    half = quantile * math.sqrt(variance) / (1 + quantile**2 / size)
    return min(rate, max(0.0, centre - half)), max(rate, min(1.0, centre + half))


def standard_error(values: Plain) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def difference(values: Values, baseline: Any) -> Estimate:
    """The paired difference: Student's t interval for means, and Tango's (1998) score interval for rates."""
    if isinstance(values, Pooled):
        return estimate(values.minus(baseline))
    change = np.asarray(values, dtype=np.float64) - np.asarray(baseline)
    if not (is_rate(values) and is_rate(baseline)) or np.isnan(change).any():
        return estimate(np.asarray(change))
    (gained, lost), count = _flips(change), len(change)
    mean = (gained - lost) / count

    def bound(edge: float) -> float:
        if mean == edge:
            return edge
        inner, outer = mean + edge * 1e-12, edge * (1 - 1e-12)
        return float(optimize.brentq(lambda d: abs(_tango(gained, lost, count, d)) - Z, inner, outer))

    return Estimate(mean, bound(-1.0), bound(1.0), count)


def p_value(values: Values, baseline: Any) -> float | None:
    """The two-sided test that goes with `difference`: the paired t test, or McNemar's exact one."""
    if isinstance(values, Pooled):
        pooled = values.minus(baseline)
        (error, freedom), size = pooled.error(), abs(pooled.mean())
        if not size:
            return 1.0
        return float(2 * special.stdtr(freedom, -size / error)) if error else None
    change = np.asarray(values, dtype=np.float64) - np.asarray(baseline)
    if not change.any():
        return 1.0
    if is_rate(values) and is_rate(baseline):
        fewer, more = sorted(_flips(change))
        return min(1.0, float(2 * special.betainc(more, fewer + 1, 0.5)))  # the binomial's tail, for fractions too
    if len(change) < 2:
        return None
    error = standard_error(change)
    return float(2 * special.stdtr(len(change) - 1, -abs(change.mean()) / error)) if error else 0.0


def _flips(change: NDArray[np.float64]) -> tuple[float, float]:
    """Count the items gained and lost."""
    return float(change.clip(min=0).sum()), float(-change.clip(max=0).sum())


def _tango(gained: float, lost: float, count: int, delta: float) -> float:
    """The score statistic for a true difference `delta`. At 0 it is McNemar's."""
    b = -gained - lost + (2 * count - gained + lost) * delta
    q = (math.sqrt(max(0.0, b * b + 8 * count * lost * delta * (1 - delta))) - b) / (4 * count)
    return (gained - lost - count * delta) / math.sqrt(max(1e-18, count * (2 * q + delta * (1 - delta))))
