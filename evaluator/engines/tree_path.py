"""The fast path of the tree engine: each node of the prefix tree goes through the model once."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from transformers import PreTrainedModel

from evaluator.engines import tree_attention
from evaluator.engines.base import Logprobs, Request, shared_length, stem
from evaluator.engines.head import Head
from evaluator.engines.prefix_tree import build_tree, tile
from evaluator.engines.tree_attention import ChunkAttention, Stack, attending, upload


class TreePath:
    """Keeps the KV cache of its last path between calls, so the preamble of N + 1 sentences extends that of N."""

    name = "tree"

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.head = Head(model)
        self.path: list[int] = []  # the token ids whose keys and values are in the stack
        self.stack: Stack = []

    def run(self, requests: Sequence[Request], chunk: int) -> tuple[list[Logprobs], int]:
        self.model.set_attn_implementation(tree_attention.NAME)
        device = self.model.device
        tree = build_tree(requests)
        reused = shared_length(self.path, stem(requests))
        held = np.arange(reused)  # the nodes in the stack
        stack = [(key[:reused], value[:reused]) for key, value in self.stack]

        order = np.argsort(tree.source, kind="stable")
        source, target = tree.source[order], tree.target[order]
        results = []
        for first, stop in pairwise([*range(reused, len(tree), _even(len(tree) - reused, chunk)), len(tree)]):
            tiles = tile(tree, held, first, stop)
            attention = ChunkAttention(tiles, stack, device)
            with attending(attention):
                hidden = self.model.base_model(
                    input_ids=upload(tree.token[None, first:stop], device),
                    position_ids=upload(tree.depth[None, first:stop], device),
                    use_cache=False,
                ).last_hidden_state[0]
            if len(attention.after) < self.model.config.get_text_config().num_hidden_layers:
                raise NotImplementedError("some layers mix tokens by other means than attention")
            held, stack = np.concatenate([held, np.arange(first, stop)])[tiles.keep], attention.after

            scored = slice(*np.searchsorted(source, [first, stop]))
            predicting, row = np.unique(source[scored] - first, return_inverse=True)
            if len(row):
                hidden = hidden.index_select(0, upload(predicting, device))
                results.append(self.head.logprobs(hidden, upload(row, device), upload(target[scored], device)))

        logprobs = np.empty(len(order), dtype=np.float32)
        logprobs[order] = torch.cat(results).cpu().numpy()  # the only wait for the device
        self.path, self.stack = tree.token[held].tolist(), stack
        ends = np.cumsum([len(request.tokens) - request.start for request in requests])
        return np.split(logprobs, ends[:-1]), len(tree) - reused


def _even(nodes: int, chunk: int) -> int:
    """A chunk size that leaves no small last chunk, and is a whole number of tiles where it can be."""
    chunks = -(-nodes // chunk)
    return min(chunk, -(-nodes // (chunks * 64)) * 64)
