"""From an engine's logprobs to the tables in which answers are stored."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import polars as pl
from scipy import special

from evaluator.engines.base import Ids, Logprobs
from evaluator.errors import RunError
from evaluator.models.queries import Choice, Likelihood, Query
from evaluator.models.spans import Spans


def sums(logprobs: Sequence[Logprobs], where: Callable[[int], str]) -> np.ndarray:
    """Add up each request's logprobs. `where` names a request by its number, should one of them not be finite."""
    flat, owner = np.concatenate(logprobs), _owners(logprobs)
    if (bad := np.flatnonzero(~np.isfinite(flat))).size:
        raise RunError(f"{where(owner[bad[0]])}: the model gave a logprob of {flat[bad[0]]}; try --dtype float32")
    return np.bincount(owner, flat)


def likelihood_table(
    queries: Sequence[Likelihood], spans: list[Ids], logprobs: Sequence[Logprobs], text: Spans
) -> pl.DataFrame:
    """Make a row for each option, with its `logprob` and `length`, and with each token's id, logprob and text."""
    counts = np.array([len(query.options) for query in queries])
    item = np.repeat(np.arange(len(queries), dtype=np.int32), counts)
    option = (np.arange(len(item)) - (counts.cumsum() - counts)[item]).astype(np.int32)
    totals = sums(logprobs, lambda number: queries[item[number]].where)
    described = _described(tuple(spans), text)
    return pl.DataFrame(
        {
            "item": item,
            "option": option,
            "logprob": totals,
            "token_ids": described["token_ids"],
            "token_logprobs": by_request(logprobs),
            "length": described["length"],
            "tokens": described["tokens"],
        }
    )


def choice_table(queries: Sequence[Choice], logprobs: Sequence[Logprobs]) -> pl.DataFrame:
    """Give the first option's share of the options' probability, and that sum. All tokens of an answer count."""
    count = len(queries[0].options)
    totals = sums(logprobs, lambda number: queries[number // count].where).reshape(-1, count)
    mass = special.logsumexp(totals, axis=1)
    return item_table(probability=np.exp(totals[:, 0] - mass), answer_mass=np.exp(mass))


def passage_table(queries: Sequence[Query], logprobs: Sequence[Logprobs]) -> pl.DataFrame:
    return item_table(logprob=sums(logprobs, lambda number: queries[number].where), length=list(map(len, logprobs)))


def item_table(**columns: object) -> pl.DataFrame:
    """Make a table with a row for each query."""
    return pl.DataFrame(columns).select(pl.int_range(pl.len(), dtype=pl.Int32).alias("item"), pl.all())


def by_request(values: Sequence[np.ndarray]) -> pl.Series:
    """Make a column of lists, far faster than polars makes one from many small arrays."""
    flat = pl.DataFrame({"owner": pl.Series(_owners(values)).set_sorted(), "each": np.concatenate(values)})
    return flat.group_by("owner", maintain_order=True).agg("each")["each"]


def _owners(parts: Sequence[Sequence[object] | Logprobs]) -> np.ndarray:
    return np.repeat(np.arange(len(parts)), list(map(len, parts)))


@lru_cache(maxsize=16)  # the same spans come back under every preamble
def _described(spans: tuple[Ids, ...], text: Spans) -> pl.DataFrame:
    distinct: dict[Ids, int] = {}
    rows = np.array([distinct.setdefault(span, len(distinct)) for span in spans])
    ids = pl.Series([token for span in distinct for token in span], dtype=pl.Int32)
    pieces = [piece for span in distinct for piece in text.pieces(span)]
    tokens = pl.DataFrame({"owner": _owners(list(distinct)), "token_ids": ids, "tokens": pieces})
    grouped = tokens.group_by("owner", maintain_order=True).agg("token_ids", "tokens", length=pl.len().cast(pl.Int32))
    return grouped[rows]
