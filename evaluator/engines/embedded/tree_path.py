"""The fast path of the embedded engine: each node of the prefix tree goes through the model once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
from torch import Tensor

from evaluator.engines.base import Request, shared_length
from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.path import Predictions, predicting
from evaluator.engines.embedded.prefix_tree import Indices, PrefixTree, Tiles, build_tree, tile
from evaluator.engines.embedded.stack import Handover, Stack
from evaluator.engines.embedded.stand_ins import standing_in
from evaluator.engines.embedded.traits import TREE, is_recurrent
from evaluator.engines.embedded.transfer import upload
from evaluator.engines.embedded.tree_attention import ChunkAttention, encode
from evaluator.engines.embedded.tree_recurrence import ChunkRecurrence


class TreePath:
    """Keeps the KV cache of its last path between calls, so the preamble of N + 1 sentences extends that of N."""

    name = TREE

    def __init__(self, body: Body) -> None:
        self.body, self.encoded, self.is_hybrid = body, 0, is_recurrent(body.model)
        self.path: list[int] = []  # the token ids whose keys and values are in the stack
        self.stack: Stack = []

    def predictions(self, requests: Sequence[Request], chunk: int) -> Iterator[Predictions]:
        tree = build_tree(requests)
        reused = shared_length(self.path, tree.token[: tree.stem].tolist())
        place = np.argsort(tree.source, kind="stable")
        source = tree.source[place]
        held = np.arange(reused)  # the nodes in the stack
        stack = [each[:reused] for each in self.stack]
        for first, stop in pairwise([*range(reused, len(tree), _even(len(tree) - reused, chunk)), len(tree)]):
            tiles, nodes = tile(tree, held, first, stop), np.concatenate([held, np.arange(first, stop)])
            handover = Handover(stack, tiles.keep)
            states = self._encode(tree, nodes, len(held), tiles, handover)
            self.encoded += stop - first
            held, stack = nodes[tiles.keep], handover.after
            scored = slice(*np.searchsorted(source, [first, stop]))
            if len(place[scored]):
                yield predicting(states, source[scored] - first, place[scored])
        self.path, self.stack = tree.token[held].tolist(), stack

    def _encode(self, tree: PrefixTree, nodes: Indices, held: int, tiles: Tiles, handover: Handover) -> Tensor:
        """Return the states of the nodes after the first `held`, which are in the stack."""
        body = self.body
        token, depth = (upload(column[nodes[held:]], body.device) for column in (tree.token, tree.depth))
        recurrence = self.is_hybrid and ChunkRecurrence(tree, nodes, held, handover)
        with standing_in(body.model.get_decoder(), **recurrence.stand_ins()) if recurrence else nullcontext():
            return encode(body, ChunkAttention(tiles, handover, body.device), token, depth)


def _even(nodes: int, chunk: int) -> int:
    """Choose a chunk size that leaves no small last chunk, and is a whole number of tiles where it can be."""
    chunks = math.ceil(nodes / chunk)
    return min(chunk, math.ceil(nodes / chunks / 64) * 64)
