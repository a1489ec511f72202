"""Paired comparison of models, item by item."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import Row, frame
from evaluator.scoring.suites.registry import all_suites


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
    of_audits = [run.settings.get("answers"), run.settings.get("by")]
    by_replies = entry.get("protocol") if "answers" not in run.settings else None
    return digest([entry.get("family") == "masked", judge.get("revision"), judge.get("asks"), of_audits, by_replies])


def comparisons(runs: Sequence[Run]) -> pl.DataFrame:
    """Return the `delta_` rows of each model against the first, which `versus` names. Other protocols are left out."""
    (first, reference, versus), *others = labelled_models(runs)
    rows: list[Row] = []
    for run, model, label in others:
        for cell, base in matched(run, model, first, reference) if run.protocol == first.protocol else ():
            own = all_suites()[run.datasets[cell.dataset]["kind"]].figures(run.measure(cell), first.measure(base))
            rows += run.labelled(cell, (row for row in own if row["metric"].startswith(DELTA)), model=label)
    return first.defined(frame(rows)).with_columns(versus=pl.lit(versus))


def labelled_models(runs: Sequence[Run]) -> list[tuple[Run, str, str]]:
    """List each run's models, with a label that adds the run's folder where a name occurs twice."""
    found = [(run, model) for run in runs for model in _finished_models(run)]
    if not found:
        raise InputError("no results are stored yet: run the run's command again")
    names = [model for _, model in found]
    return [(run, name, f"{name} ({run.name})" if names.count(name) > 1 else name) for run, name in found]


def _finished_models(run: Run) -> list[str]:
    return list(run.models if run.results else dict.fromkeys(cell.model for cell in run.cells))
