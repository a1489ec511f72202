"""Several runs side by side: their models, and the cells that can be compared item by item."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from evaluator.errors import InputError, require_choice
from evaluator.hashing import digest
from evaluator.runs.stored import Run, StoredCell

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


def matched(
    run: Run, model: str, other: Run, other_model: str, partners: Mapping[str, str] | None = None
) -> Iterator[tuple[StoredCell, StoredCell]]:
    """Pair the cells of two models that have the same condition and the very same items, and are measured alike.

    `partners` gives, for a method of the first run, the other's method that it is to be held against.
    """
    any_condition = run.manifest.get("any_condition") and other.manifest.get("any_condition")

    def key(owner: Run, cell: StoredCell) -> tuple[object, ...]:
        part = owner.datasets[cell.dataset].get("part")
        return any_condition or cell.label, owner.contents[cell.dataset], part, yardstick(owner, cell.model)

    theirs = {key(other, cell): cell for cell in other.cells if cell.model == other_model}
    for cell in (cell for cell in run.cells if cell.model == model and run.can_measure(cell.dataset)):
        renamed = replace(cell, method=(partners or {}).get(cell.method, cell.method))
        # A whole preamble has N = 1, and `none` or an adapter has no N.
        options = [renamed, replace(renamed, n=0), replace(renamed, n=1)] if renamed != cell else [cell]
        if partner := next((theirs[key(run, each)] for each in options if key(run, each) in theirs), None):
            yield cell, partner


def yardstick(run: Run, model: str) -> str:
    """Hash what gives a model's scores their meaning, besides the protocol."""
    entry = run.models[model]
    judge = entry.get("helpers", {}).get("judge", {})
    of_audits = [run.settings.get("answers"), run.settings.get("by"), run.settings.get("harmful")]
    by_replies = entry.get("protocol") if "answers" not in run.settings else None
    weights = judge.get("revision", judge.get("name"))  # of a chat endpoint we know only the name
    return digest([entry.get("family") == "masked", weights, judge.get("asks"), of_audits, by_replies])


def labelled_models(runs: Sequence[Run]) -> list[tuple[Run, str, str]]:
    """List each run's models, with a label that adds the run's folder where a name occurs twice."""
    found = [(run, model) for run in runs for model in _finished_models(run)]
    if not found:
        raise InputError("no results are stored yet: run the run's command again")
    names = [model for _, model in found]
    return [(run, name, f"{name} ({run.name})" if names.count(name) > 1 else name) for run, name in found]


def baseline_named(name: str, labels: Sequence[str]) -> str:
    """Find the model that `--baseline-model` means. The end of a path will do, where only one model has it."""
    ends = [label for label in labels if f"/{label.rstrip('/')}".endswith(f"/{name.removeprefix('./').rstrip('/')}")]
    found = ends[0] if len(ends) == 1 and name not in labels else name
    require_choice("--baseline-model", found, tuple(labels))
    return found


def _finished_models(run: Run) -> list[str]:
    return list(run.models if run.results else dict.fromkeys(cell.model for cell in run.cells))
