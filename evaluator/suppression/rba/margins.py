"""The constraints: each output's ratios stay within the margin, and an output that was predicted still is."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from evaluator.scoring.amplification import ROUNDING, bias, violates
from evaluator.scoring.pooled import Floats


@dataclass(frozen=True)
class Margins:
    trained: Floats  # b*, as [groups, outputs]; NaN leaves an output free
    margin: float
    required: NDArray[np.bool_]  # [outputs]

    def unmet(self, counts: Floats) -> NDArray[np.bool_]:
        return violates(self.trained, bias(counts), self.margin) | (self.required & (counts.sum(0) == 0))

    def rows(self) -> tuple[Floats, Floats]:
        """The constraints as Σ over groups of A[k, g, o] · c(o, g) ≤ b[k, o]. The last of each output is m + f ≥ 1."""
        groups, free = len(self.trained), np.isnan(self.trained[0])
        stated = 1 if groups == 2 else groups  # of two ratios, one fixes the other
        identity, ratio = np.eye(groups)[:stated, :, None], self.trained[:stated, None]
        both = np.concatenate([identity - (ratio + self.margin), (ratio - self.margin) - identity])
        at_least_one = np.broadcast_to(-self.required.astype(np.float64), (1, *self.trained.shape))
        matrix = np.concatenate([np.where(free, 0, both), at_least_one])
        return matrix, np.concatenate([np.zeros_like(both[:, 0]), at_least_one[:, 0]])

    def ranges(self, output: int, totals: NDArray, available: NDArray) -> tuple[NDArray, NDArray, NDArray[np.bool_]]:
        """For each of an output's totals: each group's least and greatest count, and whether they can add up to it."""
        ratio, reach = self.trained[:, output, None], self.margin + ROUNDING / 2
        least = np.ceil((ratio - reach) * totals).clip(0).astype(np.int64)
        most = np.minimum(np.floor((ratio + reach) * totals).astype(np.int64), available[:, None])
        return least, most, (least <= most).all(0) & (least.sum(0) <= totals) & (totals <= most.sum(0))

    def attainable(self, possible: NDArray[np.bool_]) -> "Margins":
        """Without the outputs whose margin no predictions could meet, which would only disturb the others."""
        available, most = possible.sum(0), possible.any(1).sum(0)
        hopeless = np.zeros_like(self.required)
        for output in np.flatnonzero(self.required & ~np.isnan(self.trained[0])).tolist():
            hopeless[output] = not self.ranges(output, np.arange(1, most[output] + 1), available[:, output])[2].any()
        return replace(self, trained=np.where(hopeless, np.nan, self.trained))
