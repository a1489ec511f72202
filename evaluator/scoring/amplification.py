"""Bias amplification (Zhao et al. 2017): whether predictions tie outputs to groups more than the training data does."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evaluator.scoring.metric import ACCURACY, Metric
from evaluator.scoring.pooled import MAX_GROUPS, Floats, Pooled, ratio
from evaluator.scoring.statistics import Values

METRICS = (
    Metric("amplification", ideal=0.0, signed=True),
    Metric("violations", ideal=0.0, digits=0),
    Metric("skewed_rate", "beyond 2:1", rate=True),
    Metric("train_skewed_rate", "beyond 2:1 in training", rate=True),
    Metric("micro_f1", "micro-F1", 1.0),
    Metric("group_accuracy", ideal=1.0, rate=True),
    ACCURACY,
)
ROUNDING = 1e-9  # a ratio that lies on the margin's edge is within it


@dataclass(frozen=True)
class Labels:
    """Each instance's group, and which outputs it has."""

    group: NDArray[np.int64]  # [instances]
    outputs: NDArray[np.bool_]  # [instances, outputs]

    def __getitem__(self, instances: NDArray) -> "Labels":
        return Labels(self.group[instances], self.outputs[instances])

    def counts(self, groups: int) -> Floats:
        """c(o, g), as [groups, outputs]."""
        return np.stack([self.outputs[self.group == group].sum(0) for group in range(groups)]).astype(np.float64)


def bias(counts: Floats) -> Floats:
    """b(o, g), as [..., groups, outputs]. It is NaN for an output that never occurs."""
    with np.errstate(invalid="ignore"):
        return counts / counts.sum(-2, keepdims=True)


def amplification(trained: Floats, predicted: Floats) -> Floats:
    """The mean over outputs of b̃ − b*, summed over the groups that training favours. Outputs need both biases."""
    change = predicted - trained
    favoured = np.where(trained > 1 / len(trained), change, 0).sum(-2)
    known = ~np.isnan(change[..., 0, :])
    return np.where(known, favoured, 0).sum(-1) / known.sum(-1)


def violates(trained: Floats, predicted: Floats, margin: float, rounding: float = ROUNDING) -> NDArray[np.bool_]:
    """For each output."""
    return np.asarray((np.abs(predicted - trained) > margin + rounding).any(0))


def skewed(ratios: Floats) -> NDArray[np.bool_]:
    """For each output that occurs: whether its most common group is more than twice as common as the next."""
    second, first = np.sort(ratios[:, ~np.isnan(ratios[0])], 0)[-2:]
    return first > 2 * second + ROUNDING


def pooled_amplification(trained: Floats, predicted: Labels) -> Pooled:
    """For a bootstrap over the predicted instances. The training data is the standard, so it is not resampled."""
    count = len(predicted.group)
    fold = np.random.default_rng(0).permutation(count) % MAX_GROUPS
    instance, output = predicted.outputs.nonzero()
    shape = (min(count, MAX_GROUPS), *trained.shape)
    cell = np.ravel_multi_index((fold[instance], predicted.group[instance], output), shape)
    parts = np.bincount(cell, minlength=np.prod(shape)).reshape(shape[0], -1).astype(np.float64)
    return Pooled(parts, lambda sums: amplification(trained, bias(sums.reshape(*sums.shape[:-1], *trained.shape))))


def quality(predicted: Labels, gold: Labels, single: bool) -> dict[str, Values]:
    hits = (predicted.outputs & gold.outputs).sum(1)
    f1 = ratio(2 * hits, predicted.outputs.sum(1) + gold.outputs.sum(1), (0, 1))
    return ({"accuracy": hits > 0} if single else {"micro_f1": f1}) | {"group_accuracy": predicted.group == gold.group}
