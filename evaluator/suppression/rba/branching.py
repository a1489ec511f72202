"""The exact repair by branch and bound, over the few choices that the multipliers leave close."""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from evaluator.scoring.amplification import Labels
from evaluator.scoring.pooled import Floats
from evaluator.suppression.rba.margins import Margins
from evaluator.suppression.rba.structures import Scores

SMALL = 1000  # up to this many choices, all are open
MOST_OPEN = 50_000
NODES = 200  # a limit on time would make results differ from machine to machine


def is_small(scores: Scores) -> bool:
    return bool(np.isfinite(scores.cells).sum() <= SMALL)


def repair_single(scores: Scores, margins: Margins, labels: Labels, bonus: Floats) -> Labels:
    """Opens each cell's cheapest ways in and out, and more of them until the constraints are met."""
    count, groups, width = scores.cells.shape
    value = (scores.cells + scores.own[..., None]).reshape(count, -1)
    current = labels.group * width + labels.outputs.argmax(1)
    adjusted = value + bonus.ravel()
    loss = adjusted[np.arange(count), current, None] - adjusted
    loss[np.arange(count), current] = np.inf
    allowed = np.isfinite(loss)
    depth, best = (count if is_small(scores) else 4), labels
    while True:
        opened = _cheapest(loss, current, depth) & allowed
        everything = opened.sum() == allowed.sum()
        last = everything or opened.sum() * 4 > MOST_OPEN
        moving = np.flatnonzero(opened.any(1))
        opened[moving, current[moving]] = True
        instance, cell = opened.nonzero()
        fixed = np.bincount(np.delete(current, moving), minlength=groups * width).reshape(groups, width)
        one_each = _incidence(np.searchsorted(moving, instance), len(moving))
        gain = value[instance, cell] - value[instance, current[instance]]
        if len(gain) and (x := _solve(gain, cell, fixed, [(one_each, 1, 1)], margins, waive=last)) is not None:
            chosen = current.copy()
            chosen[instance[x]] = cell[x]
            best = Labels(chosen // width, np.arange(width) == chosen[:, None] % width)
        if last or best is not labels:
            return best
        depth *= 4


def solve_multi(scores: Scores, margins: Margins) -> Labels | None:
    """For a small problem: every instance's group and outputs at once."""
    count, groups, width = scores.cells.shape
    instance, group, output = np.isfinite(scores.cells).nonzero()
    owner, owned = np.isfinite(scores.own).nonzero()
    column = np.zeros((count, groups), np.int64)
    column[owner, owned] = np.arange(len(owner))
    # The variables are the cells and then the groups. A cell needs its group, and an instance has one group.
    within = sparse.hstack([sparse.eye(len(output)), -_incidence(column[instance, group], len(owner)).T])
    one_each = sparse.hstack([sparse.csr_array((count, len(output))), _incidence(owner, count)])
    own = scores.own[owner, owned] - scores.own.max(1)[owner]
    gain, fixed = np.concatenate([scores.cells[instance, group, output], own]), np.zeros((groups, width))
    x = _solve(gain, group * width + output, fixed, [(within, -1, 0), (one_each, 1, 1)], margins, waive=True)
    if x is None:
        return None
    outputs, on = np.zeros((count, width), bool), x[: len(output)]
    outputs[instance[on], output[on]] = True
    return Labels(owned[x[len(output) :]], outputs)


def _cheapest(loss: Floats, current: NDArray, depth: int) -> NDArray[np.bool_]:
    count, cells = loss.shape
    if depth >= count:
        return np.ones_like(loss, bool)
    opened = np.zeros_like(loss, bool)
    opened[np.argpartition(loss, depth, 0)[:depth], np.arange(cells)] = True
    way_out = loss.argmin(1)
    order = np.lexsort((loss[np.arange(count), way_out], current))
    leaving = order[np.arange(count) - np.searchsorted(current[order], current[order]) < depth]
    opened[leaving, way_out[leaving]] = True
    return opened


def _incidence(row: NDArray, rows: int, columns: int | None = None) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row)))), shape=(rows, columns or len(row)))


def _solve(
    gain: Floats,
    cell: NDArray,
    fixed: NDArray,
    structure: list[tuple[sparse.csr_array, int, int]],
    margins: Margins,
    waive: bool,
) -> NDArray[np.bool_] | None:
    """Which variables are on. The first of them add to the counts of `cell`.

    If no choice meets all margins and `waive` is set, as few outputs as possible are excused from theirs.
    """
    matrix, limits = margins.rows()
    kinds, groups, width = matrix.shape
    k, g, o = np.indices(matrix.shape).reshape(3, -1)
    by_cell = sparse.csr_array((matrix.ravel(), (k * width + o, g * width + o)), shape=(kinds * width, groups * width))
    ratios, room = by_cell @ _incidence(cell, groups * width, len(gain)), limits.ravel() - by_cell @ fixed.ravel()
    reach = fixed.sum(0) + np.bincount(cell % width, minlength=width)
    waivers = sparse.vstack([sparse.diags_array(-1.0 * reach * (kind < kinds - 1)) for kind in range(kinds)])
    gain = gain / (np.abs(gain).max() or 1)
    for excused in (0, 1)[: 1 + waive]:
        constraints = [optimize.LinearConstraint(sparse.hstack([ratios, waivers]), -np.inf, room)]
        for rows, least, most in structure:
            padded = sparse.hstack([rows, sparse.csr_array((rows.shape[0], width))])
            constraints.append(optimize.LinearConstraint(padded, least, most))
        cost = np.concatenate([-gain, np.full(width, excused * (1 + np.abs(gain).sum()))])
        bounds = optimize.Bounds(0, np.concatenate([np.ones(len(gain)), np.full(width, excused)]))
        options = {"node_limit": NODES, "mip_rel_gap": 1e-3 if len(gain) <= 2 * SMALL else 0.2}
        found = optimize.milp(cost, integrality=1, bounds=bounds, constraints=constraints, options=options)
        if found.x is not None:
            return found.x[: len(gain)] > 0.5
    return None
