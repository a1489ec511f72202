"""A job of generating text, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass

from evaluator.engines.banned import Banned
from evaluator.engines.base import Contrast, Ids, Usage
from evaluator.settings import Decoding


@dataclass(frozen=True)
class Generation:
    prompts: Sequence[tuple[Ids, ...]]  # each in all its variants, which the same tokens continue
    stems: tuple[Ids, ...]  # how each variant tends to begin, in all jobs
    seeds: Sequence[int]  # for each prompt
    decoding: Decoding
    contrast: Contrast
    ends: Ids  # with `decoding.stop` these end a text after its first token, and otherwise they are never chosen
    opening: Ids = ()  # what an encoder-decoder's output is made to start with
    banned: Banned | None = None

    @property
    def longest(self) -> int:
        return max(len(variant) for prompt in self.prompts for variant in prompt)


@dataclass(frozen=True)
class Generated:
    tokens: list[Ids]
    usage: Usage
