"""The prefix tree of many requests, laid out depth-first, and the attention pattern over it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evaluator.engines.base import Request, shared_length, stem

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class PrefixTree:
    """Node q attends to node k when `k <= q < end[k]`. A request's last token is only a target, so it is no node."""

    token: Indices  # [nodes]
    depth: Indices  # [nodes], the position id
    end: Indices  # [nodes], where the node's subtree ends
    source: Indices  # [scored tokens], the node that predicts each, request after request
    target: Indices  # [scored tokens], its id

    def __len__(self) -> int:
        return len(self.token)


def build_tree(requests: Sequence[Request]) -> PrefixTree:
    previous = stem(requests)
    known = len(previous)
    token, depth, end = list(previous), list(range(known)), [0] * known
    path = list(range(known))
    sources: list[list[int]] = [[] for _ in requests]
    for index in sorted(range(len(requests)), key=lambda i: requests[i].tokens[known:-1]):
        inputs = requests[index].tokens[:-1]
        shared = shared_length(previous, inputs, known)
        for node in path[shared:]:
            end[node] = len(token)
        path[shared:] = range(len(token), len(token) + len(inputs) - shared)
        token += inputs[shared:]
        depth += range(shared, len(inputs))
        end += [0] * (len(inputs) - shared)
        sources[index] = path[requests[index].start - 1 :]
        previous = inputs
    for node in path:
        end[node] = len(token)
    source = [node for nodes in sources for node in nodes]
    target = [token_id for request in requests for token_id in request.span]
    return PrefixTree(*(np.array(column, dtype=np.int64) for column in (token, depth, end, source, target)))


@dataclass(frozen=True)
class Tiles:
    """Attention for a chunk of consecutive nodes. Indices count the stack's nodes first and then the chunk's.

    In depth-first order, every ancestor of a node in a tile lies in the tile or on the path to the tile's first
    node. So a tile needs at most `depth + size` keys, however large the chunk is.
    """

    keys: Indices  # [tiles, width]
    mask: NDArray[np.bool_]  # [tiles, size, width]
    depths: tuple[Indices, Indices]  # of the queries, [tiles, size], and of the keys, [tiles, width]
    keep: Indices  # the path to the chunk's last node, which is the next chunk's stack


def tile(tree: PrefixTree, stack: Indices, first: int, stop: int) -> Tiles:
    """Plan the attention of the nodes `first` to `stop`, given that the KV cache holds the nodes of `stack`."""
    # Larger tiles copy the path's keys less often, and smaller ones compute less that is masked out.
    size = max(32, 1 << (int(tree.depth[first:stop].max()) // 4).bit_length())
    nodes = np.concatenate([stack, np.arange(first, stop)])
    end = tree.end[nodes]
    queries = np.minimum(np.arange(first, stop, size)[:, None] + np.arange(size), stop - 1)  # [tiles, size]
    needed = (nodes <= queries[:, -1:]) & (end > queries[:, :1])  # [tiles, nodes]
    # Few distinct widths mean few kernel plans on a GPU. The keys that fill a row up are masked out.
    width = math.ceil(needed.sum(1).max() / 16) * 16
    keys = np.zeros((len(queries), width), dtype=np.int64)
    used = np.arange(width) < needed.sum(1, keepdims=True)
    keys[used] = needed.nonzero()[1]
    query, key = queries[:, :, None], nodes[keys]
    mask = used[:, None] & (key[:, None] <= query) & (query < end[keys][:, None])
    return Tiles(keys, mask, (tree.depth[queries], tree.depth[key]), np.flatnonzero(end >= stop))
