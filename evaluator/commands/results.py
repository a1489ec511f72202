"""The public readers of stored runs."""

import polars as pl

from evaluator.conclusions.shifts import comparisons
from evaluator.errors import InputError
from evaluator.report.sections import sections
from evaluator.report.verdicts.verdict import as_rows
from evaluator.runs.compare import Runs, gathered, labelled_models, open_runs


def compare(runs: Runs, baseline_model: str | None = None) -> pl.DataFrame:
    """Return each model's paired differences from `baseline_model`, or from the first, under each method of both."""
    rows = comparisons(open_runs(runs), baseline_model)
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
        else pl.concat(map(run.item_scores, run.cells), how="diagonal_relaxed")
        for run in stored
    ]
    return gathered(stored, tables)


def verdicts(runs: Runs) -> pl.DataFrame:
    """Return a row for each model and data set, which says whether it is biased, what helps, and what that costs."""
    stored = open_runs(runs)
    return gathered(stored, [as_rows([each for part in sections([run]) for each in part.verdicts]) for run in stored])
