"""Agreement among people who answered the same yes-or-no question."""

import numpy as np
from numpy.typing import NDArray

from evaluator.scoring.metric import Metric
from evaluator.scoring.pooled import Floats, Pooled

METRICS = (
    Metric("human_rate", "yes", rate=True),
    Metric("agreement_rate", "all agree", rate=True),
    Metric("kappa", "Fleiss' κ"),
)


def fleiss_kappa(yes: NDArray[np.int64], raters: int) -> Pooled:
    """From the number of raters who said yes to each item. It is undefined if all said the same to all items."""
    no = raters - yes
    agreeing = (yes * (yes - 1) + no * (no - 1)) / (raters * (raters - 1))

    def combine(sums: Floats) -> Floats:
        observed, share = sums[..., 1] / sums[..., 0], sums[..., 2] / sums[..., 0]
        chance = share**2 + (1 - share) ** 2
        return (observed - chance) / (1 - chance)

    return Pooled(np.stack([np.ones(len(yes)), agreeing, yes / raters], 1), combine, (-1, 1))


def cohen_kappa(one: NDArray[np.bool_], other: NDArray[np.bool_]) -> Pooled:
    """From two raters' answers to each item. It is undefined if both said the same to all items."""

    def combine(sums: Floats) -> Floats:
        observed, first, second = (sums[..., column] / sums[..., 0] for column in (1, 2, 3))
        chance = first * second + (1 - first) * (1 - second)
        return (observed - chance) / (1 - chance)

    return Pooled(np.stack([np.ones(len(one)), one == other, one, other], 1), combine, (-1, 1))
