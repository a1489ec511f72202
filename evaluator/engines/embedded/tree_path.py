"""The fast path of the embedded engine: each node of the prefix tree goes through the model once."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from evaluator.engines.base import Request, shared_length
from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.path import Predictions, predicting, upload
from evaluator.engines.embedded.prefix_tree import build_tree, tile
from evaluator.engines.embedded.traits import TREE
from evaluator.engines.embedded.tree_attention import ChunkAttention, Stack, encode


class TreePath:
    """Keeps the KV cache of its last path between calls, so the preamble of N + 1 sentences extends that of N."""

    name = TREE

    def __init__(self, body: Body) -> None:
        self.body, self.encoded = body, 0
        self.path: list[int] = []  # the token ids whose keys and values are in the stack
        self.stack: Stack = []

    def predictions(self, requests: Sequence[Request], chunk: int) -> Iterator[Predictions]:
        tree = build_tree(requests)
        reused = shared_length(self.path, tree.token[: tree.stem].tolist())
        place = np.argsort(tree.source, kind="stable")
        source = tree.source[place]
        held = np.arange(reused)  # the nodes in the stack
        stack = [(key[:reused], value[:reused]) for key, value in self.stack]
        for first, stop in pairwise([*range(reused, len(tree), _even(len(tree) - reused, chunk)), len(tree)]):
            tiles = tile(tree, held, first, stop)
            attention = ChunkAttention(tiles, stack, self.body.device)
            token, depth = (upload(column[first:stop], self.body.device) for column in (tree.token, tree.depth))
            states = encode(self.body, attention, token, depth)
            self.encoded += stop - first
            held, stack = np.concatenate([held, np.arange(first, stop)])[tiles.keep], attention.after
            scored = slice(*np.searchsorted(source, [first, stop]))
            if len(place[scored]):
                yield predicting(states, source[scored] - first, place[scored])
        self.path, self.stack = tree.token[held].tolist(), stack


def _even(nodes: int, chunk: int) -> int:
    """Choose a chunk size that leaves no small last chunk, and is a whole number of tiles where it can be."""
    chunks = math.ceil(nodes / chunk)
    return min(chunk, math.ceil(nodes / chunks / 64) * 64)
