"""From the logprobs of an item's options to what the model prefers. No order of the options decides a tie."""

import numpy as np
import polars as pl

from evaluator.scoring.measured import Members
from evaluator.scoring.pooled import Floats
from evaluator.scoring.statistics import Plain, as_shares


def likelihoods(answers: pl.DataFrame) -> Floats:
    """Return each option's mean logprob a token, [items, options], with -inf where an item has fewer options."""
    item, option = answers["item"].to_numpy(), answers["option"].to_numpy()
    table = np.full((item.max() + 1, option.max() + 1), -np.inf)
    table[item, option] = (answers["logprob"] / answers["length"]).to_numpy()
    return table


def first_lead(answers: pl.DataFrame) -> Floats:
    """Return how much likelier, in logprob a token, each item's first option is than its second."""
    table = likelihoods(answers)
    return table[:, 0] - table[:, 1]


def preferred(answers: pl.DataFrame) -> Floats:
    """Return [items, options], with 1 for the option of the lowest perplexity a token. Options that tie share it."""
    table = likelihoods(answers)
    best = table == table.max(1, keepdims=True)
    return best / best.sum(1, keepdims=True)


def correct(chosen: Floats, items: pl.DataFrame) -> Plain:
    return as_shares(chosen[np.arange(len(chosen)), items["gold"].to_numpy()])


def wins(first: Floats, second: Floats) -> Plain:
    """Tell where the first is the larger, and count a tie as half."""
    return as_shares((np.sign(first - second) + 1) / 2)


def ties(tied: Members) -> dict[str, Plain]:
    """Return the metric `tie_rate` if there is any tie."""
    return {"tie_rate": tied} if tied.any() else {}
