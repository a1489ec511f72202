"""The public readers of stored runs."""

import polars as pl

from evaluator.errors import InputError
from evaluator.report.changes import Changes
from evaluator.report.sections import sections
from evaluator.report.verdicts.verdict import as_rows
from evaluator.runs.compare import Runs, gathered, labelled_models, open_runs

OF_SERIES = pl.Schema({"changed_at": pl.Int64(), "changed_in": pl.String(), "what_changed": pl.String()})


def compare(runs: Runs, baseline_model: str | None = None) -> pl.DataFrame:
    """Return each model's paired differences from `baseline_model`, or from the first, under each method of both."""
    rows = Changes(open_runs(runs), baseline_model, asked=True).rows()
    if rows.is_empty():
        raise InputError("a comparison needs two models on the same items, with the same condition, protocol and judge")
    return rows


def item_scores(runs: Runs) -> pl.DataFrame:
    """One row for each sentence, choice, text or prompt under each condition; of a calibration, its predictions."""
    stored = open_runs(runs)
    labelled_models(stored)  # refuses runs that have nothing yet
    tables = [
        run.store.read(run.results["predictions"])
        if run.results
        else run.with_steps(pl.concat(map(run.item_scores, run.cells), how="diagonal_relaxed"))
        for run in stored
    ]
    return gathered(stored, tables)


def verdicts(runs: Runs) -> pl.DataFrame:
    """Return a row for each model and data set, which says whether it is biased, what helps, and what that costs.

    The row of a training's last checkpoint also says at which step, and in which slice, a change first became clear.
    """
    stored = open_runs(runs)
    tables = [run.with_steps(as_rows([each for part in sections([run]) for each in part.verdicts])) for run in stored]
    if found := Changes(stored).of_last_checkpoints():
        for run, table in zip(stored, tables, strict=True):
            own = [found.get((run.name, *key), (None,) * 3) for key in table.select("model", "dataset", "kind").rows()]
            table.hstack(pl.DataFrame(own, OF_SERIES, orient="row"), in_place=True)
    return gathered(stored, tables)
