"""The public readers of stored runs."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evaluator.errors import InputError
from evaluator.runs.compare import comparisons
from evaluator.runs.stored import Run

Runs = str | Path | Sequence[str | Path]


def open_runs(folders: Runs) -> list[Run]:
    paths = [folders] if isinstance(folders, str | Path) else folders
    if not paths:
        raise InputError("no run was given")
    return [Run(path) for path in dict.fromkeys(map(Path, paths))]


def gathered(runs: Sequence[Run], tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One table for each run, joined. Where there are several, the column `run` tells them apart."""
    if len(runs) == 1:
        return tables[0]
    named = [table.with_columns(run=pl.lit(run.name)) for run, table in zip(runs, tables, strict=True)]
    return pl.concat(named, how="diagonal")


def compare(runs: Runs) -> pl.DataFrame:
    """Each model's paired differences from the first model, under each method that both ran on the same items."""
    rows = comparisons(open_runs(runs))
    if rows.is_empty():
        raise InputError("a comparison needs two models on the same items and under the same protocol")
    return rows


def item_scores(runs: Runs) -> pl.DataFrame:
    """One row for each sentence or choice under each condition, with its text, its logprob and its tokens'."""
    stored = open_runs(runs)
    return gathered(stored, [pl.concat([run.item_scores(cell) for cell in run.cells]) for run in stored])
