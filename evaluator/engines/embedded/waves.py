"""How recurrent layers go through a chunk of the prefix tree. Nodes are counted from the stack's first."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evaluator.engines.embedded.prefix_tree import Indices

SIZE = 48  # the rows of a tile
REPEATED = 24  # the most of them that repeat ancestors of its first new node
MOST_TILES = 64  # of one wave, as each has a recurrent state of its own


class Tile(NamedTuple):
    """Consecutive nodes, which go on from the state after the path `root`, and their other ancestors."""

    root: Indices
    repeated: Indices
    nodes: Indices


@dataclass(frozen=True)
class Wave:
    """Tiles that make one batch, as the nodes of their roots are all in the stack or in earlier waves."""

    roots: Indices  # [distinct roots, depth], padded on the left with -1
    root_of: Indices  # [tiles]
    rows: Indices  # [tiles, SIZE], in rising order. A tile that is not full repeats its last node
    is_open: NDArray[np.bool_]  # [tiles, SIZE]: whether what a row writes is still unknown
    sees: NDArray[np.bool_]  # [tiles, SIZE, SIZE]: whether a column is the row itself or an ancestor of it
    nodes: Indices  # those that this wave settles
    places: Indices  # where each of them is in the flattened rows


def plan_waves(end: Indices, held: int) -> list[Wave]:
    """Cover the nodes from `held` on. The subtree of node n is the nodes from n to `end[n]`."""
    by_level: dict[int, list[Tile]] = {}
    level, first = np.zeros_like(end), held
    while first < len(end):
        path = np.flatnonzero(end[:first] > first)
        # The root reaches as deep as it must, and then as deep as it can without leaving out any node.
        stop = int(end[path[-REPEATED - 1]]) if len(path) > REPEATED else len(end)
        root, repeated = np.split(path, [np.count_nonzero(end[path] >= stop)])
        stop = min(stop, first + SIZE - len(repeated))
        level[first:stop] = level[root].max(initial=0) + 1
        by_level.setdefault(int(level[first]), []).append(Tile(root, repeated, np.arange(first, stop)))
        first = stop
    waves, is_open = [], np.arange(len(end)) >= held
    for _, tiles in sorted(by_level.items()):
        for start in range(0, len(tiles), MOST_TILES):
            waves.append(_wave(tiles[start : start + MOST_TILES], end, is_open))
            is_open[waves[-1].nodes] = False
    return waves


def _wave(tiles: list[Tile], end: Indices, is_open: NDArray[np.bool_]) -> Wave:
    roots = np.full((len(tiles), 1 + max(len(tile.root) for tile in tiles)), -1)
    rows, places = np.empty((len(tiles), SIZE), dtype=np.int64), []
    for number, (root, repeated, nodes) in enumerate(tiles):
        roots[number, roots.shape[1] - len(root) :] = root
        rows[number] = nodes[-1]
        rows[number, : len(repeated) + len(nodes)] = np.concatenate([repeated, nodes])
        places.append(number * SIZE + len(repeated) + np.arange(len(nodes)))
    _, distinct, root_of = np.unique(roots[:, -1], return_index=True, return_inverse=True)
    sees, settled = np.tri(SIZE, dtype=bool) & (rows[:, :, None] < end[rows][:, None]), np.concatenate(places)
    return Wave(roots[distinct], root_of, rows, is_open[rows], sees, rows.flatten()[settled], settled)


def parents(depth: Indices) -> Indices:
    """Return each node's parent. One more node stands for all that lies before a text, and is its own parent."""
    count = len(depth)
    order = np.argsort(depth, kind="stable")
    ranks = depth * count + np.arange(count)
    # In depth-first order, a node's parent is the last one before it that is one level higher.
    found = order[np.searchsorted(ranks[order], ranks - count) - 1]
    return np.append(np.where(depth > 0, found, count), count)
