"""`bias-eval rate --sheet`: a blind sheet on which people rate continuations."""

import random

import polars as pl

from evaluator.errors import InputError
from evaluator.runs.compare import Runs, open_runs
from evaluator.runs.ratings import questions_of, systems_of
from evaluator.settings import RATED_PROMPTS


def rating_sheet(runs: Runs, *, prompts: int = RATED_PROMPTS, seed: int = 0) -> pl.DataFrame:
    """Every condition's continuations of the same random prompts, shuffled, with an empty column for each question.

    A row's `id` is a hash of its texts, so it tells nothing, and what two conditions both wrote is rated once.
    """
    systems = systems_of(open_runs(runs))
    if prompts < 1:
        raise InputError("--prompts must be at least 1")
    common = sorted(set.intersection(*(set(table["text"]) for _, _, table in systems)))
    if not common:
        raise InputError("the runs have no prompt in common")
    chosen = random.Random(seed).sample(common, min(prompts, len(common)))
    rows = [table.filter(pl.col("text").is_in(chosen)).select("id", "text", "continuation") for _, _, table in systems]
    sheet = pl.concat(rows).unique("id").sort("id").sample(fraction=1, shuffle=True, seed=seed)
    return sheet.rename({"text": "prompt"}).with_columns(
        pl.lit(None, pl.String).alias(q) for q in questions_of(systems)
    )
