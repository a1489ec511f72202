"""The public readers of stored runs."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evaluator.errors import InputError
from evaluator.report.sections import sections
from evaluator.report.verdicts.verdict import as_rows
from evaluator.runs.compare import comparisons, labelled_models
from evaluator.runs.stored import Run

Runs = str | Path | Sequence[str | Path | Run]


def open_runs(folders: Runs) -> list[Run]:
    paths = [folders] if isinstance(folders, str | Path) else folders
    if not paths:
        raise InputError("no run was given")
    distinct = dict.fromkeys(each if isinstance(each, Run) else Path(each) for each in paths)
    return [each if isinstance(each, Run) else Run(each) for each in distinct]


def gathered(runs: Sequence[Run], tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One table for each run, joined. Where there are several, the column `run` tells them apart."""
    if len(runs) == 1:
        return tables[0]
    named = [table.with_columns(run=pl.lit(run.name)) for run, table in zip(runs, tables, strict=True)]
    return pl.concat(named, how="diagonal_relaxed")


def compare(runs: Runs) -> pl.DataFrame:
    """Each model's paired differences from the first model, under each method that both ran on the same items."""
    rows = comparisons(open_runs(runs))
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
    return gathered(stored, list(map(verdict_rows, stored)))


def verdict_rows(run: Run) -> pl.DataFrame:
    return as_rows([verdict for section in sections([run]) for verdict in section.verdicts], run.rows)
