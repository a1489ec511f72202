"""What anyone could write in a few lines of transformers. Both give each request's logprob, and need only torch."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from evaluator.engines.base import Request, stem


def padded(model: Any, batch: int, requests: Sequence[Request]) -> list[float]:
    """Score whole requests in batches that are sorted by length and padded on the right."""
    return _batches(model, batch, requests, 0, {})


@torch.no_grad()
def copied_cache(model: Any, batch: int, requests: Sequence[Request]) -> list[float]:
    """Encode the preamble once, and score such batches of the sentences after copies of its cache."""
    if not (preamble := stem(requests)):
        return padded(model, batch, requests)
    output = model(torch.tensor([preamble], device=model.device), use_cache=True, logits_to_keep=1)
    past = {name: value for name, value in output.items() if name != "logits"}
    return _batches(model, batch, requests, len(preamble), past)


@torch.no_grad()
def _batches(model: Any, batch: int, requests: Sequence[Request], known: int, past: dict[str, Any]) -> list[float]:
    ordered = sorted(set(requests), key=lambda each: len(each.tokens))
    sums: list[Tensor] = []
    for first in range(0, len(ordered), batch):
        rows = ordered[first : first + batch]
        ids = pad_sequence([torch.tensor(each.tokens[known:]) for each in rows], batch_first=True).to(model.device)
        caches = copy.deepcopy(past)
        for cache in caches.values():
            cache.reorder_cache(torch.zeros(len(rows), dtype=torch.long))
        logits = model(ids[:, :-1], use_cache=bool(past), **caches).logits
        starts, ends = (torch.tensor(each, device=model.device)[:, None] - known for each in _bounds(rows))
        skipped = int(min(each.start for each in rows)) - known - 1
        logprobs = logits[:, skipped:].float().log_softmax(-1).gather(2, ids[:, skipped + 1 :, None])[..., 0]
        place = torch.arange(skipped + 1, ids.shape[1], device=model.device)
        sums.append((logprobs * ((starts <= place) & (place < ends))).sum(1))
    found = dict(zip(ordered, torch.cat(sums).tolist(), strict=True))
    return [found[each] for each in requests]


def _bounds(requests: Sequence[Request]) -> tuple[list[int], list[int]]:
    return [each.start for each in requests], [len(each.tokens) for each in requests]
