"""Figures that are no plain mean of independent items, and their bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
RESAMPLES = 2000
MAX_GROUPS = 1000  # more clusters than this are resampled in as many random groups, which has the same variance


@dataclass(frozen=True)
class Pooled:
    """A function of sums over items, such as a ratio or a correlation. Items of one cluster are resampled together."""

    parts: Floats  # [items, sums]
    combine: Callable[[Floats], Floats]  # from [..., sums] to [...]
    bounds: tuple[float, float] = (-np.inf, np.inf)
    clusters: NDArray[np.int64] | None = None
    counted: NDArray[np.bool_] | None = None  # where some items add nothing to any sum, those that do

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, members: NDArray[np.bool_]) -> "Pooled":
        clusters = None if self.clusters is None else self.clusters[members]
        counted = None if self.counted is None else self.counted[members]
        return replace(self, parts=self.parts[members], clusters=clusters, counted=counted)

    @property
    def count(self) -> int:
        """The number of items that the figure is computed from."""
        return len(self) if self.counted is None else int(self.counted.sum())

    def mean(self) -> float:
        """The figure itself, or NaN where these items do not define it."""
        with np.errstate(all="ignore"):
            return float(self.combine(self.parts.sum(0)))

    def minus(self, other: "Pooled") -> "Pooled":
        """The paired difference, for the same items."""
        cut, reach = self.parts.shape[1], self.bounds[1] - self.bounds[0]

        def combine(sums: Floats) -> Floats:
            return self.combine(sums[..., :cut]) - other.combine(sums[..., cut:])

        counted = None if self.counted is None or other.counted is None else self.counted | other.counted
        return Pooled(np.hstack([self.parts, other.parts]), combine, (-reach, reach), self.clusters, counted)

    def mirrored(self, centre: float) -> "Pooled":
        return replace(self, combine=lambda sums: 2 * centre - self.combine(sums))

    def error(self) -> tuple[float, int]:
        """The bootstrap's standard error, and its degrees of freedom. The seed is fixed."""
        cluster = np.arange(len(self)) if self.clusters is None else np.unique(self.clusters, return_inverse=True)[1]
        count = min(int(cluster.max()) + 1, MAX_GROUPS)
        group = np.random.default_rng(0).permutation(cluster.max() + 1)[cluster] % count
        sums = np.zeros((count, self.parts.shape[1]))
        np.add.at(sums, group, self.parts)
        with np.errstate(all="ignore"):
            figures = self.combine(resamples(count) @ sums)
        if count < 2 or len(figures := figures[np.isfinite(figures)]) < 2:
            return 0.0, count - 1
        return round(float(figures.std(ddof=1) * np.sqrt(count / (count - 1))), 12), count - 1


@lru_cache(maxsize=8)
def resamples(count: int) -> Floats:
    """How often each resample draws each of `count` clusters."""
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES).astype(np.float64)


def ratio(above: NDArray, below: NDArray | float = 1.0, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Pooled:
    """The sum of `above` over the sum of `below`."""
    parts = np.stack(np.broadcast_arrays(above, below), 1).astype(np.float64)
    return Pooled(parts, lambda sums: sums[..., 0] / sums[..., 1], bounds)
