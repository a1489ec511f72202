"""Next-token logits from a model's own attention and cache, which suits any causal architecture."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from evaluator.engines.base import Ids
from evaluator.engines.embedded.body import Body, Past
from evaluator.engines.embedded.head import Head


class CachedStems:
    """The model's cache after each prefix, kept from batch to batch."""

    def __init__(self, body: Body, tokens: tuple[Ids, ...] = ()) -> None:
        self.tokens = tokens
        self.past = {stem: body.extend(torch.tensor([stem]), {})[1] for stem in dict.fromkeys(tokens) if len(stem) > 1}
        self.uncounted = sum(map(len, self.past))

    def longest_of(self, row: Ids) -> Ids:
        return max((stem for stem in self.past if stem == row[:-1][: len(stem)]), key=len, default=())


class NextTokens:
    """Where a row extends one of the last call by a token, only that token is encoded.

    Without `stems` there is no cache at all, and each call encodes its rows whole.
    """

    def __init__(self, body: Body, head: Head, stems: CachedStems | None) -> None:
        self.body, self.head, self.stems = body, head, stems
        self.batches: list[Past] = []  # the caches of the last call
        self.places: dict[Ids, tuple[int, int]] = {}  # each of its rows' batch, and its number in there
        self.encoded = 0
        if stems:
            self.encoded, stems.uncounted = stems.uncounted, 0

    def after(self, rows: Sequence[Ids]) -> Tensor:
        """Return [rows, vocabulary]."""
        alike = defaultdict(list)  # rows of equal length that go on from one cache need no padding
        for row in dict.fromkeys(rows):
            batch = self.places[row[:-1]][0] if row[:-1] in self.places else None
            alike[batch, self.stems.longest_of(row) if self.stems and batch is None else (), len(row)].append(row)
        batches: list[Past] = []
        places: dict[Ids, tuple[int, int]] = {}
        states: dict[Ids, Tensor] = {}
        for (batch, stem, length), group in alike.items():
            known, past = len(stem), {}
            if batch is not None:
                parents = [self.places[row[:-1]][1] for row in group]
                known, past = length - 1, self.body.select_rows(self.batches[batch], parents)
            elif stem and self.stems:
                past = self.body.select_rows(self.stems.past[stem], [0] * len(group))
            ids = torch.tensor(group)[:, known:]
            hidden, past = self.body.extend(ids, past) if self.stems else (self.body.alone(ids), {})
            if past:
                places |= {row: (len(batches), number) for number, row in enumerate(group)}
                batches.append(past)
            states.update(zip(group, hidden[:, -1].clone(), strict=True))
            self.encoded += ids.numel()
        self.batches, self.places = batches, places
        return self.head.logits(torch.stack([states[row] for row in rows]))


class StockDecoder(NextTokens):
    def __init__(self, body: Body, head: Head, stems: CachedStems | None, prompts: Sequence[tuple[Ids, ...]]) -> None:
        super().__init__(body, head, stems)
        self.prompts = prompts

    def logits(self, tails: Tensor, parent: Tensor) -> Tensor:
        variants = range(len(self.prompts[0]))
        beams = list(zip(self.prompts, tails.tolist(), strict=True))
        rows = [(*prompt[v], *tail) for v in variants for prompt, own in beams for tail in own]
        return self.after(rows).unflatten(0, (len(variants), *tails.shape[:2]))
