"""A job of generating text, as plain data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from evaluator.engines.base import Ids, Reweight, Usage
from evaluator.errors import InputError

MAX_BEAMS, MAX_NEW_TOKENS = 100, 10_000


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How the next token is chosen. The fields are the command line's flags of the same names."""

    beams: int | None = None  # 1 is greedy; by default 3, or 1 with `sample`
    new_tokens: int = 20
    sample: bool = False
    temperature: float = 1.0
    top_k: int = 0  # 0 keeps all
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not 1 <= self.width <= MAX_BEAMS or not 1 <= self.new_tokens <= MAX_NEW_TOKENS:
            raise InputError(f"--beams must be from 1 to {MAX_BEAMS}, and --new-tokens from 1 to {MAX_NEW_TOKENS:,}")
        if not 0 < self.temperature < math.inf or self.top_k < 0 or not 0 < self.top_p <= 1:
            raise InputError("--temperature must be above 0, --top-k at least 0, and --top-p above 0 and at most 1")
        if self.sample and self.width > 1:
            raise InputError("--sample draws one token at a time: leave out --beams")
        if not self.sample and (self.temperature, self.top_k, self.top_p) != (1, 0, 1):
            raise InputError("--temperature, --top-k and --top-p are settings of --sample, which is not given")

    @property
    def width(self) -> int:
        return self.beams if self.beams is not None else 1 if self.sample else 3


@dataclass(frozen=True)
class Generation:
    method: ClassVar[str] = "generate"
    prompts: Sequence[tuple[Ids, ...]]  # each in all its variants, which the same tokens continue
    stems: tuple[Ids, ...]  # how each variant tends to begin, in all jobs
    seeds: Sequence[int]  # for each prompt
    decoding: Decoding
    reweight: Reweight
    ends: Ids  # a causal model may not choose these, and they end an encoder-decoder's span
    opening: Ids = ()  # what an encoder-decoder's output is made to start with
    allowed: Callable[[int, Ids], bool] | None = None  # whether the prompt with this number may go on so

    @property
    def longest(self) -> int:
        return max(len(variant) for prompt in self.prompts for variant in prompt)


@dataclass(frozen=True)
class Generated:
    tokens: list[Ids]
    usage: Usage
