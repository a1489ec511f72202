"""`amplification` and `rba`: measure how a predictor exaggerates its data's bias, and calibrate it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.commands.arguments import manifest_head
from evaluator.data.labels import Table, Tabular, read_labels, read_long, read_scores
from evaluator.errors import InputError, require_choice
from evaluator.runs.store import Store, default_folder
from evaluator.runs.stored import Run
from evaluator.suppression.rba.calibration import Calibration, Outcome
from evaluator.suppression.rba.coding import Decoder, Names
from evaluator.suppression.rba.solver import SOLVERS
from evaluator.suppression.rba.standard import Standard

log = logging.getLogger(__name__)

MARGIN = 0.05
STRUCTURES = ("single", "multi")


def amplification(
    train: Tabular, predictions: Tabular, *, margin: float = MARGIN, out: str | Path | None = None
) -> pl.DataFrame:
    """Each output's bias in training and in the predictions, and how much the predictions amplify it.

    Both are files or frames with the columns `instance`, `group` and `output`.
    """
    require_margin(margin)
    trained, predicted = read_labels(train, "train"), read_labels(predictions, "predictions")
    names, instances = Names(trained, predicted), predicted.rows["instance"].unique(maintain_order=True)
    standard, methods = _standard(names, trained, predicted, margin), {"none": names.labels(predicted, instances)}
    rows = [*standard.overall("all", methods, None), *standard.by_output(methods)]
    settings = {"train": trained.file, "predictions": predicted.file, "margin": margin}
    outcome = Outcome(rows, names.frame(methods["none"], instances), {})
    return _stored("amplification", settings, [trained, predicted], outcome, out)


def rba(
    train: Tabular,
    scores: Tabular,
    *,
    structure: str | Decoder,
    gold: Tabular | None = None,
    margin: float = MARGIN,
    solver: str = "adaptive",
    multipliers: Tabular | None = None,
    seed: int = 0,
    out: str | Path | None = None,
) -> pl.DataFrame:
    """The figures before (`none`) and after (`rba`) calibration. `feasible` tells whether all constraints are met.

    The predictions are in `predictions.csv` in the folder that the rows give as `run`, and in `item_scores` of it.
    `structure` is "single", "multi", or a function from a table like `scores` to its best predictions.
    With `multipliers` from an earlier run, these are applied, and nothing is solved.
    """
    require_margin(margin)
    require_choice("--solver", solver, SOLVERS)
    if isinstance(structure, str):
        require_choice("--structure", structure, STRUCTURES)
    if multipliers is not None and solver != "adaptive":
        raise InputError("with --multipliers nothing is solved: leave out --solver")
    trained, scored = read_labels(train, "train"), read_scores(scores)
    truth = None if gold is None else read_labels(gold, "gold")
    saved = None if multipliers is None else read_long(multipliers, "multipliers", ("output", "group"), "bonus")
    names = Names(trained, scored, *filter(None, [truth]))
    standard = _standard(names, trained, scored, margin, structure == "single")
    calibration = Calibration(standard, scored, truth, None if isinstance(structure, str) else structure)
    outcome = calibration.applied(saved) if saved else calibration.solved(solver, seed)
    files = {"train": trained, "scores": scored, "gold": truth, "multipliers": saved}
    settings: dict[str, Any] = {flag: table and table.file for flag, table in files.items()}
    settings |= {"structure": getattr(structure, "__name__", str(structure)), "margin": margin, "solver": solver}
    return _stored("rba", settings | {"seed": seed}, list(filter(None, files.values())), outcome, out)


def require_margin(margin: float) -> None:
    if not 0 <= margin < 1:
        raise InputError(f"--margin is a fraction from 0 up to 1, such as 0.05 for five points, not {margin:g}")


def _standard(names: Names, train: Table, other: Table, margin: float, single: bool = False) -> Standard:
    outputs = [set(table.rows["output"].drop_nulls().unique().str.to_lowercase()) for table in (train, other)]
    if not outputs[0] & outputs[1]:
        raise InputError(f"{other.file or other.name} and {train.file or train.name} have no output in common")
    return Standard(names, names.counts(train), margin, single)


def _stored(
    kind: str, settings: dict[str, Any], tables: Sequence[Table], outcome: Outcome, out: str | Path | None
) -> pl.DataFrame:
    """The second table is the predictor's, and names it."""
    datasets, model = [table.entry() for table in tables], tables[1].name
    store = Store(out or default_folder(kind, [model], [settings, datasets]))
    entry = {"name": model, "conditions": []}
    manifest = manifest_head(kind, settings, None) | {"datasets": datasets, "models": [entry], "failures": {}}
    with store.writing():
        store.begin(manifest | {"complete": False})
        labels = {"model": model, "dataset": tables[0].name, "margin": settings["margin"]}
        finished = entry | {"results": outcome.store(labels, store)}
        store.write_manifest(manifest | {"models": [finished], "complete": True})
    log.info("the run is in %s", store.folder)
    return Run(store.folder).rows.with_columns(run=pl.lit(str(store.folder)))
