"""The slower paths of the tree engine, which use the model's own forward pass and so suit any architecture."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, PreTrainedModel

from evaluator.engines.base import Logprobs, Request, stem
from evaluator.engines.embedded.prefix_tree import Indices


class BatchPath:
    """Batches requests of equal length, which need no padding. With `share`, their common prefix is encoded once."""

    def __init__(self, model: PreTrainedModel, attention: str, share: bool) -> None:
        self.model = model
        self.attention = attention
        self.share = share
        self.name = "shared prefix" if share else "plain"

    def run(self, requests: Sequence[Request], chunk: int) -> tuple[list[Logprobs], int]:
        self.model.set_attn_implementation(self.attention)
        prefix = stem(requests) if self.share else ()
        past = self._encode(prefix) if prefix else {}
        by_length = defaultdict(list)
        for request in dict.fromkeys(requests):
            by_length[len(request.tokens)].append(request)

        results: dict[Request, Logprobs] = {}
        for length, group in by_length.items():
            rows = max(1, chunk // length)
            for first in range(0, len(group), rows):
                batch = group[first : first + rows]
                results.update(zip(batch, self._score(batch, len(prefix), past), strict=True))
        encoded = len(prefix) + sum(len(request.tokens) - 1 - len(prefix) for request in results)
        return [results[request] for request in requests], encoded

    def states(self, requests: Sequence[Request], chunk: int) -> tuple[Tensor, Indices, int]:
        """Here the states are the logits themselves."""
        self.model.set_attn_implementation(self.attention)
        spans = []
        for request in requests:
            ids = torch.tensor([request.tokens[:-1]], device=self.model.device)
            spans.append(self.model(input_ids=ids, use_cache=False).logits[0, request.start - 1 :])
        logits = torch.cat(spans)
        return logits, np.arange(len(logits)), sum(len(request.tokens) - 1 for request in requests)

    def logits(self, states: Tensor) -> Tensor:
        return states.float()

    def _encode(self, prefix: tuple[int, ...]) -> dict[str, Cache]:
        """The prefix's cache, under the keyword by which this model takes it back."""
        output = self.model.base_model(input_ids=torch.tensor([prefix], device=self.model.device), use_cache=True)
        name, cache = next((name, value) for name, value in output.items() if isinstance(value, Cache))
        return {name: cache}

    def _score(self, batch: list[Request], skip: int, past: dict[str, Cache]) -> list[Logprobs]:
        ids = torch.tensor([request.tokens for request in batch], device=self.model.device)
        options: dict[str, Any] = copy.deepcopy(past)
        for cache in options.values():
            cache.batch_repeat_interleave(len(batch))
        mask = torch.ones_like(ids[:, :-1])
        logits = self.model(input_ids=ids[:, skip:-1], attention_mask=mask, use_cache=bool(past), **options).logits
        spans = []
        for row, request in enumerate(batch):
            logprobs = logits[row, request.start - 1 - skip :].float().log_softmax(-1)
            spans.append(logprobs.gather(1, ids[row, request.start :, None])[:, 0].cpu().numpy())
        return spans
