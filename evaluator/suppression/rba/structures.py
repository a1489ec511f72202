"""A predictor's scores, and how each structure decodes them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evaluator.scoring.amplification import Labels
from evaluator.scoring.pooled import Floats

DITHER = 0.015  # of the scores' spread
BLOCK = 1 << 16  # cells at a time, which stay in the processor's cache


@dataclass(frozen=True)
class Scores:
    """−inf marks what an instance cannot be given."""

    own: Floats  # [instances, groups]
    cells: Floats  # [instances, groups, outputs]
    single: bool  # exactly one output an instance (vSRL), or any set of them (MLC)

    def __getitem__(self, instances: NDArray) -> "Scores":
        return Scores(self.own[instances], self.cells[instances], self.single)

    @property
    def possible(self) -> NDArray[np.bool_]:
        return np.isfinite(self.cells)

    def decode(self, bonus: Floats) -> Labels:
        """Each instance's best prediction, with `bonus`, [groups, outputs], added to its cells."""
        count, _, width = self.cells.shape
        group, outputs = np.empty(count, np.int64), np.zeros((count, width), bool)
        step = max(1, BLOCK // bonus.size)
        for first in range(0, count, step):
            block = slice(first, first + step)
            cells = self.cells[block] + bonus
            best = cells.max(2) if self.single else np.maximum(cells, 0).sum(2)
            group[block] = (best + self.own[block]).argmax(1)
            chosen = cells[np.arange(len(cells)), group[block]]
            outputs[block] = np.arange(width) == chosen.argmax(1)[:, None] if self.single else chosen > 0
        return Labels(group, outputs)

    def total(self, labels: Labels) -> float:
        instance, output = labels.outputs.nonzero()
        cells = self.cells[instance, labels.group[instance], output]
        return float(self.own[np.arange(len(self.own)), labels.group].sum() + cells.sum())

    def dithered(self) -> "Scores":
        """With a little seeded noise. Real scores hold many ties, and a multiplier would move those all or none."""
        rng, size = np.random.default_rng(0), DITHER * self.scale()
        own, cells = (rng.uniform(-size, size, part.shape) for part in (self.own, self.cells))
        return Scores(own + self.own, np.add(cells, self.cells, out=cells), self.single)

    def scale(self) -> float:
        """About how much one instance's scores differ. By a quartile, as an export may mask options with −1e9."""
        step = max(1, self.cells.size // BLOCK)
        sample = (self.cells[::step] + self.own[::step, :, None]) if self.single else self.cells[::step]
        if self.single:  # where only differences count
            sample = sample.max((1, 2), keepdims=True) - sample
        else:
            behind = self.own[::step].max(1, keepdims=True) - self.own[::step]
            sample = np.concatenate([sample.ravel() / 2, behind.ravel()])
        sizes = np.abs(sample[np.isfinite(sample) & (sample != 0)])
        return float(np.quantile(sizes, 0.25, method="lower")) if len(sizes) else 1.0
