import ctypes
import itertools

import numpy as np
import pytest
from scipy import optimize

from evaluator.scoring.amplification import Labels
from evaluator.suppression.rba import branching
from evaluator.suppression.rba.repair import repair_outputs
from evaluator.suppression.rba.solver import margins_for, solve
from evaluator.suppression.rba.structures import Scores


def case(seed, single, count=None):
    """Scores that favour each output's usual group, as a biased model's do."""
    rng = np.random.default_rng(seed)
    count, groups, width = count or rng.integers(8, 25), rng.choice([2, 2, 3]), rng.integers(2, 5)
    trained = rng.dirichlet([4] * groups, width).T
    cells = (
        rng.normal(size=(count, 1, width)) + rng.normal(size=(count, groups, width)) / 2 + 3 * (trained - 1 / groups)
    )
    cells[rng.random(cells.shape) < 0.1] = -np.inf
    cells[:, 0, 0] = rng.normal(size=count)
    scores = Scores(rng.normal(size=(count, groups)), cells, single)
    plain = scores.decode(0 * trained)
    return scores, margins_for(trained, rng.choice([0.05, 0.1]), plain), plain


def feasible(labels, margins):
    for output, required in enumerate(margins.required):
        members = labels.group[labels.outputs[:, output]]
        if required and not len(members):
            return False
        shares = [np.mean(members == group) for group in range(len(margins.trained))] if len(members) else []
        if any(abs(share - margins.trained[g, output]) > margins.margin + 1e-9 for g, share in enumerate(shares)):
            return False
    return True


def optimum(scores, margins):
    """The whole problem as the paper states it, for an exact solver. None if it is infeasible."""
    count, groups, width = scores.cells.shape
    x = np.arange(scores.cells.size).reshape(scores.cells.shape)
    z = x.size + np.arange(count * groups).reshape(count, groups)
    rows = []

    def add(low, high, *terms):
        row = np.zeros(x.size + z.size)
        for variables, weight in terms:
            row[np.ravel(variables)] += weight
        rows.append(optimize.LinearConstraint(row, low, high))

    for n in range(count):
        add(1, 1, (z[n], 1))
        for g in range(groups):
            for cells in [x[n, g]] if scores.single else x[n, g]:
                add(0 if scores.single else -1, 0, (cells, 1), (z[n, g], -1))
    for o in range(width):
        add(int(margins.required[o]), np.inf, (x[..., o], 1))
        for g in range(groups):
            add(-np.inf, 0, (x[:, g, o], 1), (x[..., o], -margins.trained[g, o] - margins.margin))
            add(0, np.inf, (x[:, g, o], 1), (x[..., o], -margins.trained[g, o] + margins.margin))
    gain = np.concatenate([scores.cells.ravel(), scores.own.ravel()])
    allowed = np.isfinite(gain)
    found = optimize.milp(
        -np.where(allowed, gain, 0), integrality=1, bounds=optimize.Bounds(0, allowed), constraints=rows
    )
    return -found.fun if found.success else None


@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, 120), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_small_cases_come_within_a_hundredth_of_an_exact_solver(single, seeds):
    close = []
    for seed in seeds:
        scores, margins, plain = case(seed, single)
        best, solution = optimum(scores, margins), solve(scores, margins, plain, "adaptive")
        claimed = not margins.unmet(solution.labels.counts(len(margins.trained))).any()
        assert claimed == feasible(solution.labels, margins)
        assert np.isfinite(scores.total(solution.labels))
        assert not single or (solution.labels.outputs.sum(1) == 1).all()
        if best is None:
            assert not claimed
        else:
            assert solution.bound >= best - 1e-6
            close.append(claimed and scores.total(solution.labels) >= best - 0.01 * abs(best))
    print(f"{sum(close)} of {len(close)} feasible cases")
    assert len(close) >= len(seeds) / 2
    assert np.mean(close) >= 0.95


@pytest.mark.parametrize("single", [True, False])
def test_cases_too_large_to_solve_whole_come_near_their_dual_bound(single):
    for seed in range(4):
        scores, margins, plain = case(seed, single, count=600)
        assert not branching.is_small(scores)
        solution = solve(scores, margins, plain, "adaptive")
        assert feasible(solution.labels, margins)
        assert 0 <= solution.bound - scores.total(solution.labels) < 0.01 * abs(solution.bound)


def test_repair_with_fixed_groups_equals_trying_every_set():
    for seed in range(25):
        scores, margins, plain = case(seed, False, count=8)
        repaired = repair_outputs(scores, margins, plain.group)
        for output, own in enumerate(scores.cells[np.arange(8), plain.group].T):
            alone = margins_for(
                margins.trained[:, [output]], margins.margin, Labels(plain.group, plain.outputs[:, [output]])
            )
            sets = [np.array(each) for each in itertools.product([False, True], repeat=8)]
            totals = [own[each].sum() for each in sets if feasible(Labels(plain.group, each[:, None]), alone)]
            if np.isfinite(best := max(totals, default=-np.inf)):
                assert own[repaired.outputs[:, output]].sum() == pytest.approx(best)


@pytest.mark.parametrize("single", [True, False])
def test_large_masks_and_offsets_change_nothing(single):
    scores, margins, plain = case(1, single, count=600)
    moved = np.random.default_rng(0).normal(-300, 100, (600, 1))
    masked = Scores(scores.own + moved, np.maximum(scores.cells, -1e9), single)
    clean, found = (scores.total(solve(each, margins, plain, "adaptive").labels) for each in (scores, masked))
    assert found == pytest.approx(clean, rel=2e-3)


def test_sparse_tables_with_rare_outputs_need_groups_to_change():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        cells = rng.normal(size=(120, 1, 12)) + rng.normal(size=(120, 3, 12)) / 2 - np.arange(12) / 6
        cells = np.where(
            cells.mean(1, keepdims=True) >= np.sort(cells.mean(1, keepdims=True))[..., -3:-2], cells, -np.inf
        )
        scores = Scores(rng.normal(size=(120, 3)), cells, False)
        plain = scores.decode(np.zeros((3, 12)))
        margins = margins_for(rng.dirichlet([4] * 3, 12).T, 0.05, plain).attainable(scores.possible)
        assert not branching.is_small(scores)
        assert feasible(solve(scores, margins, plain, "adaptive").labels, margins)


def test_what_the_solver_prints_from_c_stays_out_of_standard_output(capfd, monkeypatch):
    libc, milp, calls = ctypes.CDLL(None), optimize.milp, []
    monkeypatch.setattr(optimize, "milp", lambda *a, **k: (calls.append(libc.puts(b"noise")), milp(*a, **k))[1])
    solve(*case(0, True), "adaptive")
    libc.fflush(None)
    assert calls
    assert not capfd.readouterr().out
