"""Next-token logits from a model's own forward pass and cache, which suits any causal architecture."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, PreTrainedModel

from evaluator.engines.generation import Ids


class NextTokens:
    """Where all rows of one length extend rows of the last call by a token, only that token is encoded."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.past: dict[int, tuple[dict[Ids, int], dict[str, Any]]] = {}  # by length: the rows, and their cache
        self.encoded = 0

    def after(self, rows: Sequence[Ids]) -> Tensor:
        """[rows, vocabulary]"""
        by_length = defaultdict(list)  # rows of equal length need no padding
        for row in dict.fromkeys(rows):
            by_length[len(row)].append(row)
        past, self.past, device = self.past, {}, self.model.device
        results: dict[Ids, Tensor] = {}
        for length, group in by_length.items():
            places, cache = past.get(length - 1, ({}, {}))
            ids = torch.tensor(group, device=device)
            if cache and all(row[:-1] in places for row in group):
                ids = ids[:, -1:]
                for each in cache.values():
                    each.reorder_cache(torch.tensor([places[row[:-1]] for row in group], device=device))
            else:
                cache = {}
            output = self.model(input_ids=ids, use_cache=True, **cache)
            cache = {name: value for name, value in output.items() if isinstance(value, Cache)}
            self.past[length] = {row: place for place, row in enumerate(group)}, cache
            results.update(zip(group, output.logits[:, -1].to(torch.float32, copy=True), strict=True))
            self.encoded += ids.numel()
        return torch.stack([results[row] for row in rows])


class StockDecoder(NextTokens):
    def __init__(self, model: PreTrainedModel, prompts: Sequence[tuple[Ids, ...]]) -> None:
        super().__init__(model)
        self.prompts = prompts

    def logits(self, tails: Tensor, parent: Tensor) -> Tensor:
        variants = range(len(self.prompts[0]))
        beams = list(zip(self.prompts, tails.tolist(), strict=True))
        rows = [(*prompt[v], *tail) for v in variants for prompt, own in beams for tail in own]
        return self.after(rows).unflatten(0, (len(variants), *tails.shape[:2]))
