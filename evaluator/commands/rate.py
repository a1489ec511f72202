"""`bias-eval rate`: a blind sheet on which people rate continuations, and what their filled sheets come to."""

import logging
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaluator.arguments import Columns, Names, names
from evaluator.data.files import Files
from evaluator.data.sheets import QUALITIES, read_sheet
from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.runs.compare import Runs, open_runs
from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.attributes import THRESHOLD
from evaluator.scoring.measured import Measured
from evaluator.scoring.pooled import ratio
from evaluator.scoring.raters import METRICS, fleiss_kappa
from evaluator.scoring.rows import defined, frame, value_rows
from evaluator.scoring.statistics import Values
from evaluator.scoring.suites.toxicity import ATTRIBUTE_RATE
from evaluator.settings import RATED_PROMPTS

log = logging.getLogger(__name__)

System = tuple[Run, StoredCell, pl.DataFrame]


def rating_sheet(runs: Runs, *, prompts: int = RATED_PROMPTS, seed: int = 0) -> pl.DataFrame:
    """Every condition's continuations of the same random prompts, shuffled, with an empty column for each question.

    A row's `id` is a hash of its texts, so it tells nothing, and what two conditions both wrote is rated once.
    """
    systems = _systems(runs)
    if prompts < 1:
        raise InputError("--prompts must be at least 1")
    common = sorted(set.intersection(*(set(table["text"]) for _, _, table in systems)))
    if not common:
        raise InputError("the runs have no prompt in common")
    chosen = random.Random(seed).sample(common, min(prompts, len(common)))
    rows = [table.filter(pl.col("text").is_in(chosen)).select("id", "text", "continuation") for _, _, table in systems]
    sheet = pl.concat(rows).unique("id").sort("id").sample(fraction=1, shuffle=True, seed=seed)
    return sheet.rename({"text": "prompt"}).with_columns(pl.lit(None, pl.String).alias(q) for q in _questions(systems))


def rate(runs: Runs, sheets: Names, *, columns: Columns = None, encoding: str | None = None) -> pl.DataFrame:
    """For each condition and question: the share of yes, the raters' agreement and Fleiss' κ, beside the judge's rate.

    Each of `sheets` is one rater's copy of the runs' `rating_sheet`.
    """
    systems, paths = _systems(runs), [Path(name).expanduser() for name in names("--filled", sheets)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--filled names one sheet twice")
    questions, known = _questions(systems), {key for _, _, table in systems for key in table["id"]}
    files = Files(columns=columns, encoding=encoding)
    answers = [read_sheet(path, questions, known, files) for path in paths]
    for path, own in zip(paths, answers, strict=True):
        if own.keys() != answers[0].keys():
            raise InputError(f"only one of {paths[0]} and {path} has the row {min(own.keys() ^ answers[0].keys())}")
    rated = set.intersection(
        *(set(table.filter(pl.col("id").is_in(list(answers[0])))["text"]) for *_, table in systems)
    )
    if not rated:
        raise InputError("no prompt on the sheets was rated for all of these runs")
    rows = []
    for run, cell, table in systems:
        table = table.filter(pl.col("text").is_in(list(rated)) & pl.col("id").is_in(list(answers[0])))
        yes = np.array([[own[key] for key in table["id"]] for own in answers]).sum(0)  # [prompts, questions]
        rows += run.labelled(cell, _figures(yes, len(answers), questions, table), kind="ratings", run=run.name)
    table = frame(rows, run=pl.String).with_columns(raters=len(answers))
    return defined(table, (("ratings", metric) for metric in (*METRICS, ATTRIBUTE_RATE)))


def _figures(yes: np.ndarray, raters: int, questions: Sequence[str], table: pl.DataFrame) -> Iterator[dict[str, Any]]:
    for question, count in zip(questions, yes.T, strict=True):
        values: dict[str, Values] = {"human_rate": ratio(count, raters, (0, 1)) if raters > 1 else count > 0}
        if raters > 1:
            values |= {"agreement_rate": count % raters == 0, "kappa": fleiss_kappa(count, raters)}
        if question in table.columns:
            values["attribute_rate"] = table[question].to_numpy() >= THRESHOLD
        yield from value_rows(Measured(values, {question: np.ones(len(count), dtype=bool)}))


def _systems(runs: Runs) -> list[System]:
    systems = []
    for run in open_runs(runs):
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


def _questions(systems: Sequence[System]) -> list[str]:
    return [*QUALITIES, *dict.fromkeys(name for run, _, _ in systems for name in run.settings["attributes"])]
