"""The exact repair by branch and bound, over the few choices that the multipliers leave close."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from evaluator.scoring.amplification import Labels
from evaluator.scoring.pooled import Floats
from evaluator.suppression.rba.margins import Margins
from evaluator.suppression.rba.structures import Scores

Cells = tuple[NDArray, ...]  # instances, groups and outputs
SMALL = 1000  # up to this many choices, all are open at once
DEPTHS = (6, 24, 96)  # how many ways into an output, and out of it, are open for each group
NODES = 200  # which, unlike time, gives the same result on every machine
SECONDS = 20  # a backstop


def is_small(scores: Scores) -> bool:
    return bool(scores.possible.sum() <= SMALL)


def solve_whole(scores: Scores, margins: Margins, labels: Labels) -> Labels:
    """For a small problem. If not all margins can be met, as many as possible are."""
    if not scores.single:
        return _solve_multi(scores, margins, labels, np.arange(len(labels.group)), waive=True) or labels
    return _solve_single(scores, margins, labels, scores.possible.nonzero(), None, waive=True) or labels


def repair_each(scores: Scores, margins: Margins, labels: Labels, bonus: Floats) -> Labels:
    """One unmet output at a time, by the best changes among its closest choices that keep all met outputs met."""
    groups = len(bonus)
    for output in np.argsort(labels.outputs.sum(0), kind="stable"):  # the rarest have the least room
        counts = labels.counts(groups)
        waiting = margins.unmet(counts)
        if not waiting[output]:
            continue
        waiting[output] = False
        now = Margins(np.where(waiting, np.nan, margins.trained), margins.margin, margins.required & counts.any(0))
        now.required[output] = margins.required[output]
        # Should its margin be out of reach, an output must at least be predicted.
        present = replace(now, trained=np.where(np.arange(len(waiting)) == output, np.nan, now.trained))
        attempts = [(now, depth) for depth in DEPTHS] + [(present, DEPTHS[0])] * bool(present.unmet(counts)[output])
        for goal, depth in attempts:
            if scores.single:  # the multipliers stand in for the constraints of the outputs that still wait
                opened = _near(scores, labels, bonus, int(output), depth + int(_excess(counts, margins, int(output))))
                found = _solve_single(scores, goal, labels, opened, bonus * waiting, waive=False)
            else:
                best = np.argsort(-scores.cells[:, :, output], 0)[:depth]
                found = _solve_multi(scores, goal, labels, np.unique(best), waive=False)
            if found:
                labels = found
                break
    return labels


def _excess(counts: Floats, margins: Margins, output: int) -> float:
    """About how many instances are beyond an output's margin."""
    total = counts[:, output].sum()
    return max(
        0.0,
        np.nan_to_num(np.abs(counts[:, output] - margins.trained[:, output] * total)).max() - margins.margin * total,
    )


def _near(scores: Scores, labels: Labels, bonus: Floats, output: int, depth: int) -> Cells:
    """The cheapest ways into each of an output's cells, from inside it and from outside, and out of each."""
    everyone, inside = np.arange(len(labels.group)), labels.outputs[:, output]
    current = labels.group, labels.outputs.argmax(1)
    held = scores.cells[everyone, *current] + scores.own[everyone, labels.group] + bonus[current]
    entering = held[:, None] - (scores.cells[:, :, output] + scores.own + bonus[:, output])
    found = []
    for group in range(len(bonus)):
        members = np.flatnonzero(inside & (labels.group == group))
        for pool in (np.flatnonzero(~inside), np.flatnonzero(inside & (labels.group != group))):
            found += [(n, group, output) for n in pool[np.argsort(entering[pool, group], kind="stable")[:depth]]]
        elsewhere = scores.cells[members] + scores.own[members, :, None] + bonus
        elsewhere[:, :, output] = -np.inf
        ways = np.argsort(-elsewhere.reshape(len(members), bonus.size), 1)[:, :3]
        for place in np.argsort(held[members] - elsewhere.max((1, 2)), kind="stable")[:depth]:
            found += [(members[place], *divmod(way, bonus.shape[1])) for way in ways[place]]
    cells = np.array(found, dtype=np.int64).reshape(-1, 3)
    return tuple(cells[np.isfinite(scores.cells[*cells.T])].T)


def _solve_single(
    scores: Scores, margins: Margins, labels: Labels, opened: Cells, prices: Floats | None, waive: bool
) -> Labels | None:
    """Each instance with an open cell takes one of those, or stays as it is."""
    groups, width = scores.cells.shape[1:]
    if not len(moving := np.unique(opened[0])):
        return None
    staying = moving, labels.group[moving], labels.outputs[moving].argmax(1)
    instance, group, output = np.unique(np.hstack([opened, staying]), axis=1)
    value = scores.cells[instance, group, output] + scores.own[instance, group]
    value += 0 if prices is None else prices[group, output]
    place, best = np.searchsorted(moving, np.asarray(instance)), np.full(len(moving), -np.inf)
    np.maximum.at(best, place, value)
    fixed = labels.counts(groups) - labels[moving].counts(groups)
    one_each = [(_incidence(place, len(moving)), 1, 1)]
    if (x := _solve(value - best[place], group * width + output, fixed, one_each, margins, waive)) is None:
        return None
    return _changed(labels, moving, group[x], instance[x], output[x])


def _solve_multi(scores: Scores, margins: Margins, labels: Labels, moving: NDArray, waive: bool) -> Labels | None:
    """The groups and outputs of the instances `moving`, all at once."""
    scores, (count, groups, width) = scores[moving], scores[moving].cells.shape
    instance, group, output = scores.possible.nonzero()
    owner, owned = np.isfinite(scores.own).nonzero()
    if len(output) > 5 * SMALL:
        return None
    column = np.zeros((count, groups), np.int64)
    column[owner, owned] = np.arange(len(owner))
    # The variables are the cells and then the groups. A cell needs its group, and an instance has one group.
    within = sparse.hstack([sparse.eye(len(output)), -_incidence(column[instance, group], len(owner)).T])
    one_each = sparse.hstack([sparse.csr_array((count, len(output))), _incidence(owner, count)])
    own = scores.own[owner, owned] - scores.own.max(1)[owner]
    gain = np.concatenate([scores.cells[instance, group, output], own])
    fixed = labels.counts(groups) - labels[moving].counts(groups)
    if (x := _solve(gain, group * width + output, fixed, [(within, -1, 0), (one_each, 1, 1)], margins, waive)) is None:
        return None
    on = x[: len(output)]
    return _changed(labels, moving, owned[x[len(output) :]], moving[instance[on]], output[on])


def _changed(labels: Labels, moving: NDArray, group: NDArray, instance: NDArray, output: NDArray) -> Labels:
    changed = Labels(labels.group.copy(), labels.outputs.copy())
    changed.group[moving], changed.outputs[moving] = group, False
    changed.outputs[instance, output] = True
    return changed


def _incidence(row: NDArray, rows: int, columns: int | None = None) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row)))), shape=(rows, columns or len(row)))


@contextmanager
def _quiet() -> Iterator[None]:
    """Now and then HiGHS prints a line from C to standard output, whatever its options, which would spoil --json."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)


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
    gain = (gain / (np.quantile(np.abs(gain[gain != 0]), 0.25, method="lower") if gain.any() else 1)).clip(-1e4, 1e4)
    for excused in (0, 1)[: 1 + waive]:
        constraints = [optimize.LinearConstraint(sparse.hstack([ratios, waivers]), -np.inf, room)]
        for rows, least, most in structure:
            padded = sparse.hstack([rows, sparse.csr_array((rows.shape[0], width))])
            constraints.append(optimize.LinearConstraint(padded, least, most))
        cost = np.concatenate([-gain, np.full(width, excused * (1 + np.abs(gain).sum()))])
        bounds = optimize.Bounds(0, np.concatenate([np.ones(len(gain)), np.full(width, excused)]))
        options = {"node_limit": NODES, "time_limit": SECONDS, "mip_rel_gap": 1e-3}
        with _quiet():
            found = optimize.milp(cost, integrality=1, bounds=bounds, constraints=constraints, options=options)
        if found.x is not None:
            return found.x[: len(gain)] > 0.5
    return None
