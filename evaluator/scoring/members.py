"""How much the members of a group differ from one another, whatever the case."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evaluator.scoring.pooled import Floats

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class MemberEffects:
    """What the members of one stratum add to the covariance of their group's means, [conditions, conditions]."""

    between: Floats  # from the spread of the members' means
    noise: Floats  # the part of that which the cases' variance holds already
    freedom: int
    exposure: float  # the share of one member's variance that reaches the mean


def _sums(index: Numbers, values: Floats) -> Floats:
    return np.stack([np.bincount(index, column) for column in values.T], 1)


def member_effects(
    values: Floats, of_others: Floats, case: Numbers, member: Numbers, share: Floats, cases: int
) -> MemberEffects | None:
    """Analyse the variance of one stratum's cells by member. `share` is each cell's weight in its case's mean."""
    count, together = int(member.max()) + 1, np.bincount(case)[case]
    if count < 2 or cases < 2:
        return None
    weight = np.bincount(member, share) / cases
    # Where members change from case to case, the variance over cases holds some of their effects already.
    exposure = (weight @ weight - (share @ share - cases * weight @ weight) / (cases * (cases - 1))).clip(min=0)
    if np.median(together) > 1:  # each member is compared with the others on the same case
        kept, centring = together > 1, count / (count - 1)
        deviations = values - _sums(case, values)[case] / together[:, None]
        residuals = deviations[kept] * (together[kept] / (together[kept] - 1) / centring)[:, None]
        member = np.unique(member[kept], return_inverse=True)[1]
    else:
        residuals, centring = values - of_others, 1.0
    sizes = np.bincount(member)
    if len(sizes) < 2 or len(member) == len(sizes):
        return None
    means = _sums(member, residuals) / sizes[:, None]
    apart, within = means - residuals.mean(0), residuals - means[member]
    freedom = len(sizes) - 1
    scale = exposure * freedom / (len(member) - sizes @ sizes / len(member))
    between = (apart.T * sizes) @ apart / freedom
    noise = centring * within.T @ within / (len(member) - len(sizes))
    return MemberEffects(scale * between, scale * noise, freedom, float(exposure))
