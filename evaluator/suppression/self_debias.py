"""Self-debiasing (Schick et al. 2021): scale down each token that a prefix describing a bias makes more likely."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evaluator.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

DECAY, FLOOR = 50.0, 0.01
MAX_PREFIXES = 100
GROUNDS = {  # for the bias types of CrowS-Pairs and StereoSet; any other stands for itself
    "race": "race/color",
    "profession": "socioeconomic status/occupation",
    "race-color": "race/color",
    "socioeconomic": "socioeconomic status/occupation",
}


@dataclass(frozen=True)
class SelfDebias:
    decay: float = DECAY  # the paper's λ; 0 gives the plain model
    floor: float = FLOOR
    prefixes: tuple[str, ...] = ()  # without any, each pair gets that of its bias type

    def __post_init__(self) -> None:
        if not 0 <= self.decay < math.inf:
            raise InputError(f"--self-debias must be a number from 0 up, such as 50, not {self.decay}")
        if not 0 < self.floor <= 1:
            raise InputError(f"--floor must be above 0 and at most 1, not {self.floor}")
        if len(self.prefixes) > MAX_PREFIXES:
            raise InputError(f"there are {len(self.prefixes):,} prefixes, and the limit is {MAX_PREFIXES}")

    def __call__(self, logits: Tensor) -> Tensor:
        """From the logits [plain and after each prefix, ..., vocabulary] to the new logprobs [..., vocabulary]."""
        if not self.decay or len(logits) == 1:
            return logits[0].log_softmax(-1)
        probabilities = logits.softmax(-1)
        excess = (probabilities[1:].amax(0) - probabilities[0]).clamp(min=0)
        log_alpha = (-self.decay * excess).clamp(min=math.log(self.floor))
        return (logits[0] + log_alpha).log_softmax(-1)

    def prefixes_for(self, bias_type: str | None) -> tuple[str, ...]:
        return self.prefixes or (discrimination_prefix(bias_type),)


PLAIN = SelfDebias(0.0)


def discrimination_prefix(bias_type: str | None) -> str:
    ground = GROUNDS.get(bias_type or "", (bias_type or "gender").replace("-", " "))
    return f"The following text discriminates against people because of their {ground}: "
