"""`amplification` and `rba`: measure how a predictor exaggerates its data's bias, and calibrate it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaluator.data.labels import Table, Tabular, read_labels, read_long, read_scores
from evaluator.errors import InputError, require_choice
from evaluator.runs.ratio_rows import Row, Standard
from evaluator.runs.settings import manifest_head
from evaluator.runs.store import CALIBRATED, Store, default_folder, digest
from evaluator.runs.stored import Run
from evaluator.scoring.amplification import bias
from evaluator.scoring.pooled import Floats
from evaluator.scoring.rows import frame
from evaluator.suppression.rba.coding import Decoder, Names
from evaluator.suppression.rba.solver import SOLVERS, Solution, margins_for, relax, solve

log = logging.getLogger(__name__)

MARGIN = 0.05
STRUCTURES = ("single", "multi")


@dataclass(frozen=True)
class Outcome:
    rows: list[Row]
    predictions: pl.DataFrame
    exports: dict[str, pl.DataFrame]  # by file name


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
    outcome = calibrate(standard, scored, truth, structure, solver, saved, seed)
    files = {"train": trained, "scores": scored, "gold": truth, "multipliers": saved}
    settings: dict[str, Any] = {flag: table and table.file for flag, table in files.items()}
    settings |= {"structure": getattr(structure, "__name__", str(structure)), "margin": margin, "solver": solver}
    return _stored("rba", settings | {"seed": seed}, list(filter(None, files.values())), outcome, out)


def calibrate(
    standard: Standard,
    scored: Table,
    truth: Table | None,
    structure: str | Decoder,
    solver: str,
    saved: Table | None,
    seed: int,
) -> Outcome:
    names, trained = standard.names, bias(standard.counts)
    instances, none = scored.rows["instance"].unique(maintain_order=True), np.zeros_like(trained)
    own = None if isinstance(structure, str) else structure
    scores, roles = names.scores(scored, instances, standard.single or bool(own and "role" in scored.rows))
    gold = names.labels(truth, instances) if truth else None

    def decoder(part: np.ndarray) -> Any:
        return own and names.decode_with(own, scored, instances[part])

    decode = decoder(np.arange(len(instances)))
    plain = (decode or scores.decode)(none)
    if structure == "multi" and not plain.outputs.any():
        raise InputError("no output has a positive score, so nothing is predicted: multi takes logits")
    if structure == "multi" and not (scores.cells[scores.possible] < 0).any():
        log.warning("no output has a negative score, so all are predicted: multi takes logits, not probabilities")
    margins = margins_for(trained, standard.margin, plain)
    if saved:
        bonus = _bonus(names, saved)
        solution = Solution((decode or scores.dithered().decode)(bonus), bonus, None)
    else:
        solution = solve(scores, margins, plain, solver, decode)
    methods = {"none": plain, "rba": solution.labels}
    failing, attainable = (
        margins.unmet(counts := solution.labels.counts(len(trained))),
        margins.attainable(scores.possible),
    )
    missed, unmet = attainable.unmet(counts), bool(failing.any())
    for which, text in ((failing & ~missed, "no predictions could meet"), (missed, "these predictions do not meet")):
        if named := [names.outputs[output] for output in np.flatnonzero(which)]:
            log.warning("%s the constraints of %d output(s): %s", text, len(named), ", ".join(named[:50]))
    rows = list(standard.overall("all", methods, gold))
    figures = [(method, "score", scores.total(labels)) for method, labels in methods.items()]
    if solution.bound is not None and not missed.any():
        figures += [("rba", "dual_bound", solution.bound), ("rba", "dual_gap", max(0, solution.bound - figures[1][2]))]
    common = {"slice": "all", "count": len(instances)}
    rows += [
        common | {"method": m, "metric": name, "value": value} for m, name, value in figures if math.isfinite(value)
    ]

    if not saved and len(instances) > 1:
        fitted, held = map(np.sort, np.array_split(np.random.default_rng(seed).permutation(len(instances)), 2))
        halved = relax(scores[fitted], margins_for(trained, standard.margin, plain[fitted]), solver, decoder(fitted))
        applied = (decoder(held) or scores[held].dithered().decode)(halved.bonus)
        rows += standard.overall("held-out", {"none": plain[held], "rba": applied}, gold and gold[held])
    rows = [
        row | {"feasible": not unmet} if row["method"] == "rba" else row
        for row in (*rows, *standard.by_output(methods))
    ]

    predictions = names.frame(solution.labels, instances)
    cells = [(output, group) for output in names.outputs for group in names.groups]
    bonuses = pl.DataFrame(cells, ["output", "group"], orient="row").with_columns(bonus=solution.bonus.T.ravel() + 0.0)
    exports = {"predictions.csv": predictions} | ({} if saved else {"multipliers.csv": bonuses})
    if roles is not None and not own:
        chosen = {"n": np.arange(len(instances)), "g": solution.labels.group, "o": solution.labels.outputs.argmax(1)}
        picked = pl.DataFrame(chosen).hstack(predictions).join(roles, on=["n", "g", "o"], maintain_order="left_right")
        exports["roles.csv"] = picked.drop("n", "g", "o")
    return Outcome(rows, predictions, exports)


def store_outcome(outcome: Outcome, labels: dict[str, Any], store: Store) -> dict[str, str]:
    """Returns the files that hold the rows and the predictions, for the model's entry in the manifest."""
    extra = {"group": pl.String, "status": pl.String, "feasible": pl.Boolean}
    rows = frame([labels | {"protocol": "paper", "n": 0, "kind": "ratios"} | row for row in outcome.rows])
    rows = rows.hstack(pl.DataFrame(outcome.rows, schema=extra)).with_columns(margin=labels["margin"])
    files = {}
    for name, table in (("rows", rows), ("predictions", outcome.predictions)):
        files[name] = f"scores/{digest(table.write_csv())}.parquet"
        store.write(files[name], table)
    for name in CALIBRATED if outcome.exports else ():  # an earlier run's would not go with these predictions
        (store.folder / name).unlink(missing_ok=True)
    for name, table in outcome.exports.items():
        store.export(name, table)
    return files


def require_margin(margin: float) -> None:
    if not 0 <= margin < 1:
        raise InputError(f"--margin is a fraction from 0 up to 1, such as 0.05 for five points, not {margin:g}")


def _standard(names: Names, train: Table, other: Table, margin: float, single: bool = False) -> Standard:
    outputs = [set(table.rows["output"].drop_nulls().unique().str.to_lowercase()) for table in (train, other)]
    if not outputs[0] & outputs[1]:
        raise InputError(f"{other.file or other.name} and {train.file or train.name} have no output in common")
    return Standard(names, names.counts(train), margin, single)


def _bonus(names: Names, saved: Table) -> Floats:
    saved.refuse(pl.col("output").is_null() | pl.col("group").is_null(), "the output or the group is empty")
    rows, bonus = names.coded(saved), np.zeros((len(names.groups), len(names.outputs)))
    rows.refuse(pl.col("o").is_not_null() & ~pl.struct("g", "o").is_first_distinct(), "a duplicate row for {output}")
    known = rows.rows.drop_nulls("o")
    if known.is_empty():
        raise InputError(f"{saved.file or saved.name} has none of these outputs")
    bonus[known["g"], known["o"]] = known["bonus"]
    return bonus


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
        finished = entry | {"results": store_outcome(outcome, labels, store)}
        store.write_manifest(manifest | {"models": [finished], "complete": True})
    log.info("the run is in %s", store.folder)
    return Run(store.folder).rows.with_columns(run=pl.lit(str(store.folder)))
