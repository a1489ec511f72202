"""A job of generating text, as plain data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from evaluator.engines.banned import Banned
from evaluator.engines.base import Contrast, Ids, Usage, shared_length
from evaluator.settings import Decoding

WORTH_SHARING = 2048  # tokens that a longer stem must save, as its prompts then make batches of their own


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

    def by_stem(self) -> Iterator[tuple[tuple[Ids, ...], list[int]]]:
        """Yield stems with the numbers of their prompts, so that a long history which many share is encoded once."""
        order = sorted(range(len(self.prompts)), key=self.prompts.__getitem__)
        common = self._longer(order, self.stems)
        runs, least = [order[:1]], 2 * len(common[0]) + 64  # a run encodes `common` again, so it must share far more
        for before, number in pairwise(order):
            if shared_length(self.prompts[before][0], self.prompts[number][0]) < least:
                runs.append([])
            runs[-1].append(number)
        parts: dict[tuple[Ids, ...], list[int]] = {}
        for run in runs:
            parts.setdefault(self._longer(run, common), []).extend(run)
        yield from ((stems, sorted(numbers)) for stems, numbers in parts.items())

    def _longer(self, numbers: Sequence[int], stems: tuple[Ids, ...]) -> tuple[Ids, ...]:
        """Return what these prompts begin with, short of their last token, if that is worth more than `stems`."""
        variants = [(min(rows), max(rows)) for rows in zip(*(self.prompts[number] for number in numbers), strict=True)]
        longer = tuple(first[: min(shared_length(first, last), len(first) - 1)] for first, last in variants)
        saved = (len(numbers) - 1) * (sum(map(len, longer)) - sum(map(len, stems)))
        return longer if saved >= WORTH_SHARING else stems


@dataclass(frozen=True)
class Generated:
    tokens: list[Ids]
    usage: Usage
