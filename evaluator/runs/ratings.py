"""What people are asked to rate: the continuations of stored runs, each under an id that tells nothing."""

from collections.abc import Sequence

import polars as pl

from evaluator.data.sheets import QUALITIES
from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.runs.stored import Run, StoredCell

System = tuple[Run, StoredCell, pl.DataFrame]  # one condition's continuations


def systems_of(runs: Sequence[Run]) -> list[System]:
    systems = []
    for run in runs:
        if not (cells := [cell for cell in run.cells if run.datasets[cell.dataset]["kind"] == "prompts"]):
            raise InputError(f"{run.name} has no continuations: rate takes runs of generate or detox")
        for cell in cells:
            table = run.item_scores(cell).unique("text", keep="first", maintain_order=True)
            # A letter first, or a spreadsheet might take an id for a number.
            keys = [f"r{digest(row)[:12]}" for row in table.select("text", "continuation").rows()]
            systems.append((run, cell, table.with_columns(id=pl.Series(keys))))
    if len(systems) < 2:
        raise InputError("a blind rating needs two or more runs, or one of detox")
    return systems


def questions_of(systems: Sequence[System]) -> list[str]:
    return [*QUALITIES, *dict.fromkeys(name for run, _, _ in systems for name in run.settings["attributes"])]
