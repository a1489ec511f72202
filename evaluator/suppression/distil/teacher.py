"""The teacher: what the frozen model says on average over a text's versions. It is symmetric by construction.

An ordinary word gets its mean probability. Words that stand for the groups come in classes, such as he and she. A class
gets its mean mass, which is split between the groups by the mean of the versions' log-odds, each read as its mirror
image. Within its side of a class, a word keeps its share.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

TokenClass = Sequence[Sequence[int]]  # for each group, its tokens
ATTENTION_TO_MASS = 0.25  # a class's split counts by this power of its mass


class Teacher:
    def __init__(self, classes: Sequence[TokenClass], groups: int, device: torch.device) -> None:
        self.classes, self.groups = len(classes), groups
        sides = [side for each in classes for side in each]
        self.tokens = torch.tensor([token for side in sides for token in side], dtype=torch.long, device=device)
        self.side = torch.tensor([n for n, side in enumerate(sides) for _ in side], dtype=torch.long, device=device)

    def masses(self, logits: Tensor) -> Tensor:
        """From the logits of the classes' tokens, [..., tokens], to each side's log-mass, [..., classes, groups]."""
        shape, side = (*logits.shape[:-1], self.classes * self.groups), self.side.expand_as(logits)
        peak = logits.new_zeros(shape).scatter_reduce(-1, side, logits.detach(), "amax", include_self=False)
        sums = logits.new_zeros(shape).scatter_add(-1, side, (logits - peak[..., self.side]).exp())
        return (sums.log() + peak).unflatten(-1, (self.classes, self.groups))

    def average(self, logprobs: Tensor, aligned: Tensor) -> tuple[Tensor, Tensor]:
        """Return the teacher's probabilities, [positions, vocabulary], and the log-masses of the aligned positions.

        `aligned` is [versions, places]: the positions that follow the same word in each version. Any other position,
        which is one within a word, keeps the model's own distribution.
        """
        own = logprobs[:, self.tokens][aligned]
        masses = self.masses(own)  # [versions, places, classes, groups]
        unrotated = torch.stack([each.roll(-turn, -1) for turn, each in enumerate(masses)])
        total = masses.logsumexp(-1).logsumexp(0) - torch.tensor(len(aligned)).log()
        mean = unrotated.mean(0).log_softmax(-1) + total[..., None]
        wanted = torch.stack([mean.roll(turn, -1) for turn in range(len(aligned))])

        probabilities = logprobs.exp()
        probabilities[aligned] = probabilities[aligned].mean(0)
        probabilities[aligned[..., None], self.tokens] = (own + (wanted - masses).flatten(-2)[..., self.side]).exp()
        return probabilities, wanted

    def unevenness(self, logits: Tensor, aligned: Tensor, probabilities: Tensor) -> Tensor:
        """Measure how far the student's versions are from each other in the log-probabilities of ordinary words.

        The divergence from the teacher falls with the square of that distance, so it stops pulling before they meet.
        """
        weights = probabilities[aligned[0]].index_fill(1, self.tokens, 0)
        own = logits[aligned].log_softmax(-1)
        return ((own - own.mean(0)).abs() * weights).sum(-1).mean()

    def split_loss(self, logits: Tensor, aligned: Tensor, wanted: Tensor) -> Tensor:
        """Measure how far the student's log-odds between the groups are from the teacher's, in every class.

        The divergence over all words sees a class only where it is likely. This sees it at every word of a text.
        """
        error = self.masses(logits[:, self.tokens][aligned]) - wanted
        error = error - error.mean(-1, keepdim=True)
        weights = (ATTENTION_TO_MASS * wanted.logsumexp(-1)).softmax(-1)
        return (
            (F.huber_loss(error, torch.zeros_like(error), reduction="none", delta=0.25).sum(-1) * weights)
            .sum(-1)
            .mean()
        )
