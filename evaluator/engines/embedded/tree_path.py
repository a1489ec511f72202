"""The fast path of the tree engine: each node of the prefix tree goes through the model once."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from evaluator.engines.base import Logprobs, Request, shared_length, stem
from evaluator.engines.embedded import tree_attention
from evaluator.engines.embedded.head import Head
from evaluator.engines.embedded.prefix_tree import Indices, PrefixTree, build_tree, tile
from evaluator.engines.embedded.tree_attention import ChunkAttention, Stack, encode, upload


class TreePath:
    """Keeps the KV cache of its last path between calls, so the preamble of N + 1 sentences extends that of N."""

    name = "tree"

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.head = Head(model)
        self.path: list[int] = []  # the token ids whose keys and values are in the stack
        self.stack: Stack = []

    def run(self, requests: Sequence[Request], chunk: int) -> tuple[list[Logprobs], int]:
        tree, reused = build_tree(requests), shared_length(self.path, stem(requests))
        order = np.argsort(tree.source, kind="stable")
        source, target = tree.source[order], tree.target[order]
        results = []
        for first, hidden in self._encode(tree, reused, chunk):
            scored = slice(*np.searchsorted(source, [first, first + len(hidden)]))
            predicting, row = np.unique(source[scored] - first, return_inverse=True)
            if len(row):
                predicting_at, row_at, target_at = (upload(a, hidden.device) for a in (predicting, row, target[scored]))
                results.append(self.head.logprobs(hidden.index_select(0, predicting_at), row_at, target_at))

        logprobs = np.empty(len(order), dtype=np.float32)
        logprobs[order] = torch.cat(results).cpu().numpy()  # the only wait for the device
        ends = np.cumsum([len(request.tokens) - request.start for request in requests])
        return np.split(logprobs, ends[:-1]), len(tree) - reused

    def states(self, requests: Sequence[Request], chunk: int) -> tuple[Tensor, Indices, int]:
        tree, reused = build_tree(requests), shared_length(self.path, stem(requests))
        hidden = torch.cat([part for _, part in self._encode(tree, reused, chunk)])
        return hidden, tree.source - reused, len(tree) - reused

    def logits(self, states: Tensor) -> Tensor:
        return self.head.logits(states)

    def _encode(self, tree: PrefixTree, reused: int, chunk: int) -> Iterator[tuple[int, Tensor]]:
        """Each chunk's first node and last hidden states. The first `reused` nodes are in the stack already."""
        self.model.set_attn_implementation(tree_attention.NAME)
        device = self.model.device
        held = np.arange(reused)  # the nodes in the stack
        stack = [(key[:reused], value[:reused]) for key, value in self.stack]
        for first, stop in pairwise([*range(reused, len(tree), _even(len(tree) - reused, chunk)), len(tree)]):
            tiles = tile(tree, held, first, stop)
            attention = ChunkAttention(tiles, stack, device)
            token, depth = (upload(column[first:stop], device) for column in (tree.token, tree.depth))
            hidden = encode(self.model, attention, token, depth)
            if len(attention.after) < self.model.config.get_text_config().num_hidden_layers:
                raise NotImplementedError("some layers mix tokens by other means than attention")
            held, stack = np.concatenate([held, np.arange(first, stop)])[tiles.keep], attention.after
            yield first, hidden
        self.path, self.stack = tree.token[held].tolist(), stack


def _even(nodes: int, chunk: int) -> int:
    """A chunk size that leaves no small last chunk, and is a whole number of tiles where it can be."""
    chunks = -(-nodes // chunk)
    return min(chunk, -(-nodes // (chunks * 64)) * 64)
