"""`bias-eval rate`: what people's filled rating sheets come to."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from evaluator.arguments import Columns, Names, names
from evaluator.data.files import Files
from evaluator.data.sheets import read_sheet
from evaluator.errors import InputError
from evaluator.runs.compare import Runs, open_runs
from evaluator.runs.ratings import questions_of, systems_of
from evaluator.scoring.attributes import THRESHOLD
from evaluator.scoring.measured import Measured
from evaluator.scoring.pooled import ratio
from evaluator.scoring.raters import METRICS, fleiss_kappa
from evaluator.scoring.rows import Row, defined, frame, value_rows
from evaluator.scoring.statistics import Values
from evaluator.scoring.suites.toxicity import ATTRIBUTE_RATE


def rate(runs: Runs, sheets: Names, *, columns: Columns = None, encoding: str | None = None) -> pl.DataFrame:
    """For each condition and question: the share of yes, the raters' agreement and Fleiss' κ, beside the judge's rate.

    Each of `sheets` is one rater's copy of the runs' `rating_sheet`.
    """
    systems, paths = systems_of(open_runs(runs)), [Path(name).expanduser() for name in names("--filled", sheets)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--filled names one sheet twice")
    questions, known = questions_of(systems), {key for _, _, table in systems for key in table["id"]}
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


def _figures(yes: np.ndarray, raters: int, questions: Sequence[str], table: pl.DataFrame) -> Iterator[Row]:
    for question, count in zip(questions, yes.T, strict=True):
        values: dict[str, Values] = {"human_rate": ratio(count, raters, (0, 1)) if raters > 1 else count > 0}
        if raters > 1:
            values |= {"agreement_rate": count % raters == 0, "kappa": fleiss_kappa(count, raters)}
        if question in table.columns:
            values["attribute_rate"] = table[question].to_numpy() >= THRESHOLD
        yield from value_rows(Measured(values, {question: np.ones(len(count), dtype=bool)}))
