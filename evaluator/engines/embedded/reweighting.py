"""Scores under distributions that are made from several whole ones, for causal models."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from evaluator.engines.base import Logprobs, Request, Reweighting, Scores, Usage
from evaluator.engines.embedded.prefix_tree import Indices
from evaluator.engines.embedded.tree_attention import upload


class Source(Protocol):
    name: str

    def states(self, requests: Sequence[Request], chunk: int) -> tuple[Tensor, Indices, int]:
        """States, the row among them that predicts each scored token, and the number of tokens encoded."""

    def logits(self, states: Tensor) -> Tensor: ...


def reweighted(job: Reweighting, source: Source, chunk: int) -> Scores:
    distinct = list(dict.fromkeys(job.groups))
    # The tree's states are small. Any other path's are as wide as the vocabulary, so it takes a group at a time.
    parts = [distinct] if source.name == "tree" else [[group] for group in distinct]
    results: dict[tuple[Request, ...], Logprobs] = {}
    encoded = 0
    for groups in parts:
        variants = len(groups[0])
        states, rows, count = source.states([group[v] for v in range(variants) for group in groups], chunk)
        # A column holds the rows that make one distribution. Requests that begin alike share columns.
        columns, column = np.unique(rows.reshape(variants, -1), axis=1, return_inverse=True)
        target = np.concatenate([group[0].span for group in groups])
        logprobs = np.empty((len(job.reweights), len(target)), dtype=np.float32)
        width = max(1, chunk // 4 // variants)
        for first in range(0, columns.shape[1], width):
            block = upload(columns[:, first : first + width].flatten(), states.device)
            logits = source.logits(states[block]).unflatten(0, (variants, -1))
            scored = np.flatnonzero((first <= column) & (column < first + width))
            at = tuple(upload(index, states.device) for index in (column[scored] - first, target[scored]))
            logprobs[:, scored] = torch.stack([reweight(logits)[at] for reweight in job.reweights]).cpu().numpy()
        ends = np.cumsum([len(group[0].span) for group in groups])
        results.update(zip(groups, np.split(logprobs, ends[:-1], axis=1), strict=True))
        encoded += count
    return Scores([results[group] for group in job.groups], Usage.of(job.requests, encoded))
