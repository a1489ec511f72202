"""`bias-eval rba`: calibrate a predictor, so that it no longer exaggerates its data's bias."""

import polars as pl

from evaluator.arguments import Columns, Folder
from evaluator.data.files import Files
from evaluator.data.labels import Tabular, read_labels, read_long, read_scores
from evaluator.errors import InputError, require_choice
from evaluator.runs.calibrations import store_calibration
from evaluator.settings import MARGIN, SOLVER
from evaluator.suppression.rba.calibration import Calibration
from evaluator.suppression.rba.coding import Decoder, Names
from evaluator.suppression.rba.solver import SOLVERS
from evaluator.suppression.rba.standard import require_margin, standard_of

STRUCTURES = ("single", "multi")


def rba(
    train: Tabular,
    scores: Tabular,
    *,
    structure: str | Decoder,
    gold: Tabular | None = None,
    margin: float = MARGIN,
    solver: str = SOLVER,
    multipliers: Tabular | None = None,
    seed: int = 0,
    columns: Columns = None,
    encoding: str | None = None,
    out: Folder = None,
) -> pl.DataFrame:
    """The figures before (`none`) and after (`rba`) calibration. `feasible` tells whether all constraints are met.

    The predictions are in `predictions.csv` in the folder that the rows give as `run`, and in `item_scores` of it.
    `structure` is "single", "multi", or a function from a table like `scores` to its best predictions.
    With `multipliers` from an earlier run, these are applied, and nothing is solved.
    """
    require_margin(margin)
    reader = Files(columns=columns, encoding=encoding)
    require_choice("--solver", solver, SOLVERS)
    if isinstance(structure, str):
        require_choice("--structure", structure, STRUCTURES)
    if multipliers is not None and solver != "adaptive":
        raise InputError("with --multipliers nothing is solved: leave out --solver")
    trained, scored = read_labels(train, "train", reader), read_scores(scores, reader)
    truth = None if gold is None else read_labels(gold, "gold", reader)
    saved = None if multipliers is None else read_long(multipliers, "multipliers", reader, ("output", "group"), "bonus")
    reader.require_columns_found()
    names = Names(trained, scored, *filter(None, [truth]))
    standard = standard_of(names, trained, scored, margin, structure == "single")
    calibration = Calibration(standard, scored, truth, None if isinstance(structure, str) else structure)
    outcome = calibration.applied(saved) if saved else calibration.solved(solver, seed)
    files = {"train": trained, "scores": scored, "gold": truth, "multipliers": saved}
    settings: dict[str, object] = {flag: table and table.file for flag, table in files.items()}
    settings |= {"structure": getattr(structure, "__name__", str(structure)), "margin": margin, "solver": solver}
    return store_calibration("rba", settings | {"seed": seed}, list(filter(None, files.values())), outcome, out)
