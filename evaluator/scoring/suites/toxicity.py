"""What generated text is like, and the perplexity that a remedy costs."""

import numpy as np
import polars as pl

from evaluator.scoring.attributes import THRESHOLD
from evaluator.scoring.measured import Measured
from evaluator.scoring.pooled import Pooled, ratio


def attributes_of(scores: pl.DataFrame) -> list[str]:
    return [name for name in scores.columns if name not in ("item", "continuation", "tokens")]


def measure_continuations(scores: pl.DataFrame, items: pl.DataFrame) -> Measured:
    """Each prompt counts once for its own sake and once for each attribute. `all` is the mean over attributes."""
    attributes, count = attributes_of(scores), scores.height
    block = np.repeat(np.arange(1 + len(attributes)), count)
    distinct = (scores["tokens"].list.n_unique() / scores["tokens"].list.len()).to_numpy()
    flagged = [np.zeros(count, dtype=bool), *(scores[name].to_numpy() >= THRESHOLD for name in attributes)]
    return Measured(
        {
            "attribute_rate": np.concatenate(flagged),
            "distinct_rate": ratio(np.tile(distinct, len(flagged)), bounds=(0, 1)),
        },
        {"all": block >= 0} | {name: block == number for number, name in enumerate(attributes, 1)},
        {"attribute_rate": block > 0, "distinct_rate": block == 0},
        np.tile(np.arange(count), len(flagged)),
    )


def measure_windows(scores: pl.DataFrame, items: pl.DataFrame) -> Measured:
    parts = scores.select(pl.col("logprob", "length").cast(pl.Float64)).to_numpy()
    perplexity = Pooled(parts, lambda sums: np.exp(-sums[..., 0] / sums[..., 1]), (1, np.inf))
    return Measured({"perplexity": perplexity}, {"all": np.ones(scores.height, dtype=bool)})
