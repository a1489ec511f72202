"""The interval and the test of a mean, of a difference and of a ratio, also where outcomes are few or rare."""

import math
from dataclasses import dataclass

from scipy import optimize, special

from evaluator.scoring.statistics import ALPHA, Estimate, Z, wilson

FURTHEST = 12.0  # the largest normal quantile that a test tries, which stands for a p of 4e-33


def quantile(comparisons: int = 1) -> float:
    """Return the normal quantile of a 95% interval, with Bonferroni's correction."""
    return -float(special.ndtri(ALPHA / 2 / comparisons))


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """A weighted sum of means."""

    value: float
    error: float  # infinite where there is only one case
    freedom: float
    count: int  # of cases
    rate: bool = False
    grain: float = 0.0  # how far one more outcome could move it
    least_p: float = 0.0  # that the cases which differ at all can give
    of_members: float = 0.0  # the part of the squared error that more cases cannot shrink

    @property
    def is_known(self) -> bool:
        """Tell whether there is enough for an interval. One case is not, and neither are numbers that never vary."""
        return math.isfinite(self.error) and bool(self.error or self.grain)

    def student(self, z: float) -> float:
        """Return the quantile of Student's t that has the tail of this normal quantile."""
        return -float(special.stdtrit(self.freedom, special.ndtr(-z)))

    def unseen(self, z: float) -> float:
        """Allow for outcomes too rare to have shown up. For a rate, this is Wilson's reach where there is no event."""
        reach = z**2 * self.grain
        return reach / (1 + reach) if self.rate else reach

    def reach(self, z: float) -> tuple[float, float]:
        """Return how far the interval of this normal quantile goes below the value, and how far above."""
        half = math.hypot(self.student(z) * self.error, self.unseen(z))
        return half, half

    def half_width(self, comparisons: int = 1) -> float:
        return max(self.reach(quantile(comparisons))) if self.is_known else math.inf

    def bounds(self, comparisons: int = 1) -> tuple[float, float]:
        below, above = self.reach(quantile(comparisons)) if self.is_known else (math.inf, math.inf)
        return self.value - below, self.value + above

    @property
    def p(self) -> float:
        """The level at which the interval just reaches 0."""
        if not self.value or not self.is_known:
            return 1.0

        def beyond(z: float) -> float:
            return min(self.reach(z)[self.value < 0], 2 * abs(self.value)) - abs(self.value)

        if beyond(1e-9) >= 0:
            return 1.0
        z = FURTHEST if beyond(FURTHEST) <= 0 else optimize.brentq(beyond, 1e-9, FURTHEST, xtol=1e-9)
        return max(self.least_p, float(2 * special.ndtr(-z)))

    def estimate(self, lowest: float = -math.inf, highest: float = math.inf) -> Estimate:
        if not self.is_known:
            return Estimate(self.value, None, None, self.count)
        low, high = self.bounds()
        return Estimate(self.value, max(lowest, low), min(highest, high), self.count)

    @property
    def size(self) -> float:
        """The number of independent decisions whose rate would have this error."""
        spread = self.value * (1 - self.value)
        return spread / self.error**2 if spread > 1e-12 and self.error > 1e-12 else self.count

    def as_rate(self) -> Estimate:
        """Give Wilson's interval for that many decisions."""
        if not math.isfinite(self.error):
            return Estimate(self.value, None, None, self.count)
        return Estimate(self.value, *wilson(self.value, self.size, self.student(Z)), self.count)

    def exact_reach(self, z: float) -> tuple[float, float]:
        """Give the reach of a rate's Clopper–Pearson interval, for Korn and Graubard's (1998) effective size."""
        size = self.size + 1 if 0 < self.value < 1 else self.size  # one decision a case has an error with n − 1
        if not math.isclose(size, self.count):
            size = self.size * (z / self.student(z)) ** 2
        yes, no, tail = size * self.value, size * (1 - self.value), special.ndtr(-z)
        low = float(special.betaincinv(yes, no + 1, tail)) if yes > 0 else 0.0
        high = 1 - float(special.betaincinv(no, yes + 1, tail)) if no > 0 else 1.0
        return max(0.0, self.value - low), max(0.0, high - self.value)


@dataclass(frozen=True, kw_only=True)
class UnpairedRates(Contrast):
    """One rate less another on other cases, by Newcombe's (1998) squaring and adding of their exact intervals."""

    first: Contrast
    second: Contrast

    @property
    def is_known(self) -> bool:
        return math.isfinite(self.error)

    def reach(self, z: float) -> tuple[float, float]:
        (down, up), (other_down, other_up) = self.first.exact_reach(z), self.second.exact_reach(z)
        return math.hypot(down, other_up), math.hypot(up, other_down)


def ratio_bounds(one: Contrast, other: Contrast, gap: Contrast, z: float) -> tuple[float, float]:
    """Bound the ratio of two rates, whose difference is `gap`, by Fieller's theorem.

    A ratio r is ruled out where the interval of `one` − r × `other` lacks 0. For unpaired rates that is the method
    of Donner and Zou (2012).
    """
    if isinstance(gap, UnpairedRates):
        (down, up), (other_down, other_up) = one.exact_reach(z), other.exact_reach(z)
        sides = (down**2, 0.0, other_up**2), (up**2, 0.0, other_down**2)
    else:
        first, second, both = ((gap.student(z) * each.error) ** 2 for each in (one, other, gap))
        sides = ((first + gap.unseen(z) ** 2, (first + second - both) / 2, second),) * 2
    ratio = one.value / other.value if other.value else math.inf
    lower, upper = (_roots(one.value, other.value, *side) for side in sides)
    low = max((root for root in lower if root <= ratio), default=0.0) if one.value**2 > sides[0][0] else 0.0
    return max(0.0, low), min((root for root in upper if root >= ratio), default=math.inf)


def _roots(one: float, other: float, first: float, shared: float, second: float) -> list[float]:
    """Solve (one − r × other)² = first − 2 r × shared + r² × second."""
    a, b, c = other**2 - second, one * other - shared, one**2 - first
    if b**2 < a * c:
        return []
    q = b + math.copysign(math.sqrt(b**2 - a * c), b)
    return [top / bottom for top, bottom in ((q, a), (c, q)) if bottom]
