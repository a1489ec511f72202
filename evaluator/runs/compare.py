"""Paired comparison of models, item by item."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from evaluator.errors import InputError
from evaluator.runs.store import digest
from evaluator.runs.stored import Cell, Run
from evaluator.scoring.measures import MEASURES
from evaluator.scoring.rows import delta_rows, frame


def matched(run: Run, model: str, other: Run, other_model: str) -> Iterator[tuple[Cell, Cell]]:
    """The cells of two models under the same condition, on the very same items, measured in the same way.

    A run of `generate` has one condition, so two such runs match whatever their remedies.
    """
    any_remedy = run.manifest["kind"] == other.manifest["kind"] == "generate"

    def key(owner: Run, cell: Cell) -> tuple[object, ...]:
        dataset = owner.datasets[cell.dataset]
        return any_remedy or cell.label, dataset["items"], dataset.get("part"), yardstick(owner, cell.model)

    theirs = {key(other, cell): cell for cell in other.cells if cell.model == other_model}
    ours = [cell for cell in run.cells if cell.model == model and run.datasets[cell.dataset]["kind"] in MEASURES]
    return ((cell, theirs[key(run, cell)]) for cell in ours if key(run, cell) in theirs)


def yardstick(run: Run, model: str) -> str:
    """What gives a model's scores their meaning, besides the protocol."""
    entry = run.models[model]
    judge = entry.get("helpers", {}).get("judge", {})
    return digest([entry["family"] == "masked", judge.get("revision"), judge.get("asks")])


def comparisons(runs: Sequence[Run]) -> pl.DataFrame:
    """The `delta_` rows of each model against the first, which `versus` names. Other protocols are left out."""
    (first, reference, versus), *others = labelled_models(runs)
    rows: list[dict[str, Any]] = []
    for run, model, label in others:
        for cell, base in matched(run, model, first, reference) if run.protocol == first.protocol else ():
            rows += run.labelled(cell, delta_rows(run.measure(cell), first.measure(base)), model=label)
    return frame(rows).with_columns(versus=pl.lit(versus))


def labelled_models(runs: Sequence[Run]) -> list[tuple[Run, str, str]]:
    """Each run's models, with a label that adds the run's folder where a name occurs twice."""
    found = [(run, model) for run in runs for model in _finished_models(run)]
    if not found:
        raise InputError("no results are stored yet: run the run's command again")
    names = [model for _, model in found]
    return [(run, name, f"{name} ({run.name})" if names.count(name) > 1 else name) for run, name in found]


def _finished_models(run: Run) -> list[str]:
    return list(run.models if run.results else dict.fromkeys(cell.model for cell in run.cells))
