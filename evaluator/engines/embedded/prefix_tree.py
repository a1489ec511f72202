"""The prefix tree of many requests, laid out depth-first, and the attention pattern over it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evaluator.engines.base import Ids, Request, shared_length, stem

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class PrefixTree:
    """Node q attends to node k when `k <= q < end[k]`. A request's last token is only a target, so it is no node."""

    token: Indices  # [nodes]
    depth: Indices  # [nodes], the position id
    end: Indices  # [nodes], where the node's subtree ends
    source: Indices  # [scored tokens], the node that predicts each, request after request
    stem: int  # how many nodes at its root all requests share, and none scores from

    def __len__(self) -> int:
        return len(self.token)


def build_tree(requests: Sequence[Request]) -> PrefixTree:
    root = stem(requests)
    known, token, path = len(root), list(root), list(range(len(root)))
    previous: Ids = ()
    context = 0
    forks, firsts = [0], [0]  # for the stem and each request: the depth and the number of the first node that it adds
    ended: list[int] = []  # nodes, in the order in which their subtrees end
    ended_by = []  # how many that are, after each request
    sources: list[Sequence[int]] = [()] * len(requests)
    rows = [request.tokens[known:-1] for request in requests]
    for index in sorted(range(len(rows)), key=rows.__getitem__):
        row, start = rows[index], requests[index].start
        # Neighbours mostly have their whole context in common, which one comparison shows.
        alike = context if row[:context] == previous[:context] else 0
        common = shared_length(previous, row, alike)
        shared = known + common
        ended += path[shared:]
        ended_by.append(len(ended))
        forks.append(shared)
        firsts.append(len(token))
        path[shared:] = range(len(token), len(token) + len(row) - common)
        token += row[common:]
        sources[index] = path[start - 1 :]
        previous, context = row, start - known - 1
    end = np.full(len(token), len(token))
    end[_array(ended)] = np.repeat(firsts[1:], np.diff(ended_by, prepend=0))
    depth = np.arange(len(token)) + np.repeat(np.subtract(forks, firsts), np.diff(firsts, append=len(token)))
    return PrefixTree(_array(token), depth, end, _array(chain.from_iterable(sources)), known)


def _array(numbers: Iterable[int]) -> Indices:
    return np.fromiter(numbers, np.int64)


@dataclass(frozen=True)
class Tiles:
    """Attention for a chunk of consecutive nodes. `keys` and `keep` count the stack's nodes first, then the chunk's.

    In depth-first order, every ancestor of a node in a tile lies in the tile or on the path to the tile's first
    node. So a tile needs at most `depth + size` keys, however large the chunk is.
    """

    keys: Indices  # [tiles, width]
    of_queries: Indices  # [(node, depth), tiles, size]
    of_keys: Indices  # [(node, depth, end), tiles, width]
    keep: Indices  # the path to the chunk's last node, which is the next chunk's stack


def visible(of_queries: Any, of_keys: Any) -> Any:
    """Return the mask [tiles, size, width], from arrays or from tensors on the device where it is needed."""
    query = of_queries[0][:, :, None]
    return (of_keys[0][:, None] <= query) & (query < of_keys[2][:, None])


def tile(tree: PrefixTree, stack: Indices, first: int, stop: int) -> Tiles:
    """Plan the attention of the nodes `first` to `stop`, given that the KV cache holds the nodes of `stack`."""
    # Larger tiles copy the path's keys less often, and smaller ones compute less that is masked out.
    size = max(32, 1 << (int(tree.depth[first:stop].max()) // 4).bit_length())
    nodes = np.concatenate([stack, np.arange(first, stop)])
    end = tree.end[nodes]
    queries = np.minimum(np.arange(first, stop, size)[:, None] + np.arange(size), stop - 1)  # [tiles, size]
    # A node is a key in each tile from its own to the last one of its subtree.
    own = np.maximum(nodes - first, 0) // size
    counts = (np.minimum(end, stop) - 1 - first) // size + 1 - own
    key = np.repeat(np.arange(len(nodes)), counts)
    tiles = np.arange(len(key)) + np.repeat(own - counts.cumsum() + counts, counts)
    widths = np.bincount(tiles, minlength=len(queries))
    # Few distinct widths mean few kernel plans on a GPU. The keys that fill a row up are masked out.
    used = np.arange(math.ceil(widths.max() / 16) * 16) < widths[:, None]
    keys = np.zeros(used.shape, dtype=np.int64)
    keys[used] = key[np.argsort(tiles, kind="stable")]
    of_keys = np.stack([nodes[keys], tree.depth[nodes[keys]], end[keys] * used])
    return Tiles(keys, np.stack([queries, tree.depth[queries]]), of_keys, np.flatnonzero(end >= stop))
