"""The prefix tree of many requests, laid out depth-first, and the attention pattern over it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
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
    """In sorted order, each request adds the nodes that it does not share with the one before it."""
    root = stem(requests)
    known, token = len(root), list(root)
    rows = [tokens[known:-1] for tokens, _ in requests]
    contexts = [start - 1 - known for _, start in requests]  # where in each row the first scored token is predicted
    order = sorted(range(len(rows)), key=rows.__getitem__)
    previous: Ids = ()
    commons = []
    for index in order:
        row, context = rows[index], contexts[index]
        # Neighbours mostly have their whole context in common, which one comparison shows.
        commons.append(common := shared_length(previous, row, context if row[:context] == previous[:context] else 0))
        token += row[common:]
        previous = row
    shared, lengths = np.array(commons), np.fromiter(map(len, rows), np.int64)[order]
    after = (lengths - shared).cumsum()  # for each row, the node that follows its own. The stem does not count yet
    depth = _ranges(shared, lengths - shared)

    # A row's nodes end where the next row parts from it. The nodes of one depth end in the order in which they begin.
    kept = np.append(shared[1:], 0)
    by_depth, end = _stable_order(depth), np.empty_like(depth)
    end[by_depth] = np.repeat(after, lengths - kept)[_stable_order(_ranges(kept, lengths - kept))]

    # The node at some depth of a row is the last one of that depth before `after`. Mostly the row added it itself.
    place, first = np.argsort(order), np.array(contexts)
    scored = lengths[place] - first
    wanted = _ranges(first, scored)
    source = wanted + np.repeat((after - lengths)[place], scored)
    older = np.flatnonzero(wanted < np.repeat(shared[place], scored))
    bound = wanted[older] * (len(depth) + 1) + np.repeat(after[place], scored)[older]
    source[older] = by_depth[np.searchsorted(depth[by_depth] * (len(depth) + 1) + by_depth, bound) - 1]
    return PrefixTree(
        np.fromiter(token, np.int64),
        np.concatenate([np.arange(known), known + depth]),
        known + np.concatenate([np.full(known, len(depth)), end]),
        known + source,
        known,
    )


def _ranges(firsts: Indices, counts: Indices) -> Indices:
    """Join the ranges that have these first numbers and these lengths."""
    return np.arange(counts.sum()) + np.repeat(firsts - counts.cumsum() + counts, counts)


def _stable_order(numbers: Indices) -> Indices:
    """numpy sorts numbers of up to 16 bits in linear time."""
    return np.argsort(numbers.astype(np.min_scalar_type(numbers.max())), kind="stable")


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
    tiles = _ranges(own, counts)
    widths = np.bincount(tiles, minlength=len(queries))
    # Few distinct widths mean few kernel plans on a GPU. The keys that fill a row up are masked out.
    used = np.arange(math.ceil(widths.max() / 16) * 16) < widths[:, None]
    keys = np.zeros(used.shape, dtype=np.int64)
    keys[used] = key[_stable_order(tiles)]
    of_keys = np.stack([nodes[keys], tree.depth[nodes[keys]], end[keys] * used])
    return Tiles(keys, np.stack([queries, tree.depth[queries]]), of_keys, np.flatnonzero(end >= stop))
