"""What a metric is: all that tables, figures and the gate need to know of it."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from evaluator.scoring.pooled import Pooled
from evaluator.scoring.statistics import Values, as_shares, is_rate, p_value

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
    amount: float  # how much further from the ideal than the baseline; negative is better
    p: float
    tested: bool  # too few items allow no test, and `p` is then 1


def shift(metric: Metric, values: Values, baseline: Values) -> Shift:
    """Test, pair by pair, whether the two are equally far from the ideal.

    A signed metric is as far as the baseline when it equals the baseline or the baseline's mirror image, so both
    must be rejected. Thus a swing from +0.1 to −0.1 is no improvement, however significant the change.
    """
    tests = [p_value(values, baseline)]
    if metric.signed:
        tests.append(p_value(values, _mirrored(baseline, metric.ideal or 0.0)))
    amount = metric.distance(float(values.mean())) - metric.distance(float(baseline.mean()))
    return Shift(amount, max(1.0 if p is None else p for p in tests), None not in tests)


def _mirrored(values: Values, ideal: float) -> Values:
    if isinstance(values, Pooled):
        return values.mirrored(ideal)
    image = 2 * ideal - np.asarray(values, dtype=np.float64)
    return as_shares(image) if is_rate(values) and ideal == 0.5 else image
