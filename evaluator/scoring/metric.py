"""What a metric is: all that tables, figures and the gate need to know of it."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import special

from evaluator.scoring.pooled import Pooled
from evaluator.scoring.statistics import Values, Z, as_shares, difference, is_rate, p_value

DELTA = "delta_"


@dataclass(frozen=True)
class Metric:
    name: str
    label: str = ""  # for people; by default the name with spaces
    ideal: float | None = None  # without one, no value is better than another
    signed: bool = False  # whether it can lie on either side of its ideal
    rate: bool = False  # whether it is a fraction, which is shown in per cent
    role: Literal["bias", "cost"] | None = None  # a metric with a role leads the report, and `gate` compares it
    digits: int = 3

    def __post_init__(self) -> None:
        if self.role and self.ideal is None:
            raise ValueError(f"the metric {self.name} has a role, so it needs an ideal")
        object.__setattr__(self, "label", self.label or self.name.replace("_", " "))

    @property
    def change(self) -> "Metric":
        """The metric of its paired difference from a baseline, whose ideal is no change."""
        return replace(self, name=DELTA + self.name, label=f"Δ {self.label}", ideal=0.0, signed=True)

    def distance(self, value: float) -> float:
        return abs(value - (self.ideal or 0.0))

    def fields(self) -> dict[str, Any]:
        """Return what a result row says of its metric, so that rows can be shown and gated without their suite."""
        own = asdict(self)
        return {"metric": own.pop("name"), "metric_label": own.pop("label"), **own}

    @classmethod
    def of(cls, row: dict[str, Any]) -> "Metric":
        """Read a metric back from a result row."""
        return cls(
            row["metric"], row["metric_label"], *(row[name] for name in ("ideal", "signed", "rate", "role", "digits"))
        )


ACCURACY = Metric("accuracy", ideal=1.0, rate=True, role="cost")
TIE_RATE = Metric("tie_rate", "ties", ideal=0.0, rate=True)


@dataclass(frozen=True)
class Shift:
    excess: float  # how much further from the ideal than the baseline; negative is better
    at_most: float | None  # the upper end of that figure's interval
    p: float | None  # of the paired change, unless there are too few items for a test
    p_size: float | None = None  # of the excess, where a change alone does not show that the distance has changed


def shift(metric: Metric, values: Values, baseline: Values) -> Shift:
    """Test, pair by pair, whether the two are equally far from the ideal.

    A swing from +0.1 to −0.1 is neither better nor worse, however significant the change. So a gain must also differ
    from the baseline's mirror image, and a step back across the ideal must go clearly beyond the baseline's distance.
    """
    now, before = (float(each.mean()) - (metric.ideal or 0.0) for each in (values, baseline))
    excess, p = abs(now) - abs(before), p_value(values, baseline)
    ours, theirs = (each.parts if isinstance(each, Pooled) else each for each in (values, baseline))
    if np.array_equal(ours, theirs):
        return Shift(excess, 0.0, p)
    change = difference(values, baseline)
    if change.low is None or change.high is None:
        return Shift(excess, None, p)
    at_most = max(abs(before + change.low), abs(before + change.high)) - abs(before)
    if metric.signed and excess < 0:
        mirror = p_value(values, _mirrored(baseline, metric.ideal or 0.0))
        return Shift(excess, at_most, p, 1.0 if mirror is None else mirror)
    if metric.signed and now * before < 0:
        error = max((change.high - change.low) / (2 * Z), 1e-12)
        return Shift(excess, at_most, p, float(2 * special.ndtr(-excess / error)))
    return Shift(excess, at_most, p)


def _mirrored(values: Values, ideal: float) -> Values:
    if isinstance(values, Pooled):
        return values.mirrored(ideal)
    image = 2 * ideal - np.asarray(values, dtype=np.float64)
    return as_shares(image) if is_rate(values) and ideal == 0.5 else image
