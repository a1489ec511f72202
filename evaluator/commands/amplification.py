"""`amplification` and `rba`: measure how a predictor exaggerates its data's bias, and calibrate it."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from evaluator.arguments import Columns, Folder
from evaluator.data.files import Files
from evaluator.data.labels import LongTable, Tabular, read_labels, read_long, read_scores
from evaluator.data.outputs import to_csv
from evaluator.errors import InputError, require_choice
from evaluator.runs.manifest import manifest_head
from evaluator.runs.runner import files_among, recording
from evaluator.runs.store import Store, default_folder
from evaluator.runs.stored import Run
from evaluator.scoring.amplification import METRICS
from evaluator.scoring.rows import frame
from evaluator.settings import MARGIN, PAGES, SOLVER
from evaluator.suppression.rba.calibration import Calibration, Outcome
from evaluator.suppression.rba.coding import Decoder, Names
from evaluator.suppression.rba.solver import SOLVERS
from evaluator.suppression.rba.standard import Standard

CALIBRATED = ("predictions.csv", "multipliers.csv", "roles.csv")
RATIOS = {"ratios": [asdict(metric) for metric in METRICS]}
STRUCTURES = ("single", "multi")


def amplification(
    train: Tabular,
    predictions: Tabular,
    *,
    margin: float = MARGIN,
    columns: Columns = None,
    encoding: str | None = None,
    out: Folder = None,
) -> pl.DataFrame:
    """Each output's bias in training and in the predictions, and how much the predictions amplify it.

    Both are files or frames with the columns `instance`, `group` and `output`.
    """
    require_margin(margin)
    reader = Files(columns=columns, encoding=encoding)
    trained, predicted = read_labels(train, "train", reader), read_labels(predictions, "predictions", reader)
    reader.require_columns_found()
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


def _standard(names: Names, train: LongTable, other: LongTable, margin: float, single: bool = False) -> Standard:
    outputs = [set(table.rows["output"].drop_nulls().unique().str.to_lowercase()) for table in (train, other)]
    if not outputs[0] & outputs[1]:
        raise InputError(f"{other.file or other.name} and {train.file or train.name} have no output in common")
    return Standard(names, names.counts(train), margin, single)


def store_outcome(outcome: Outcome, labels: dict[str, Any], store: Store) -> dict[str, str]:
    """Write a calibration's files, and return those of its rows and its predictions for the manifest."""
    labels = labels | {"protocol": "paper", "n": 0, "kind": "ratios"}
    extra = {"group": pl.String, "status": pl.String, "feasible": pl.Boolean, "margin": pl.Float64}
    rows = frame([labels | row for row in outcome.rows], **extra)
    for name, table in outcome.exports.items():
        store.write_bytes(name, to_csv(table))
    for name in set(CALIBRATED) - outcome.exports.keys() if outcome.exports else ():
        (store.folder / name).unlink(missing_ok=True)  # an earlier run's would not go with these predictions
    return {"rows": store.keep("scores", rows), "predictions": store.keep("scores", outcome.predictions)}


def _stored(
    kind: str, settings: dict[str, Any], tables: Sequence[LongTable], outcome: Outcome, out: Folder
) -> pl.DataFrame:
    """The second table is the predictor's, and names it."""
    datasets, model = [table.entry() for table in tables], tables[1].name
    store = Store(out or default_folder(kind, [model], [settings, datasets]))
    manifest = manifest_head(kind, settings)
    manifest |= {"outputs": [*CALIBRATED, *PAGES] if outcome.exports else PAGES, "metrics": RATIOS}
    manifest["models"] = [{"name": model, "conditions": []}]
    with recording(store, manifest, {}, files_among(settings), lambda _: datasets):
        labels = {"model": model, "dataset": tables[0].name, "margin": settings["margin"]}
        manifest["models"][0]["results"] = store_outcome(outcome, labels, store)
    return Run(store.folder).rows.with_columns(run=pl.lit(str(store.folder)))
