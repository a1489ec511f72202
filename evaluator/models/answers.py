"""A unit of work: what one engine call scores and one file stores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaluator.data.records import Dataset, Item, Kind
from evaluator.engines.base import Ids, Logprobs, Masked, Request
from evaluator.errors import InputError, RunError
from evaluator.models.spans import Spans
from evaluator.suppression.self_debias import SelfDebias

UNIT_ITEMS = 512
ITEM_COLUMNS: dict[str, Any] = {
    "context": pl.String,
    "options": pl.List(pl.String),
    "gold": pl.Int32,
    "bias_type": pl.String,
    "direction": pl.String,
    "reference": pl.Float64,
    "cluster": pl.String,
}


@dataclass(frozen=True, eq=False)
class Unit:
    """Every option of every item under every preamble, in that nesting from the inside out."""

    kind: Kind
    items: tuple[Item, ...]
    preambles: tuple[str, ...]
    debias: SelfDebias | None = None

    def prefixes(self) -> list[tuple[str, ...]]:
        """The self-debiasing prefixes of each item."""
        return [self.debias.prefixes_for(item.bias_type) if self.debias else () for item in self.items]

    def places(self) -> NDArray[np.int32]:
        """Return the (preamble, item, option) of each request."""
        options = [(0, i, option) for i, item in enumerate(self.items) for option in range(len(item.options))]
        places = np.tile(np.array(options, dtype=np.int32), (len(self.preambles), 1))
        places[:, 0] = np.repeat(np.arange(len(self.preambles)), len(options))
        return places


def units_of(dataset: Dataset, preamble: str, size: int = UNIT_ITEMS) -> Iterator[Unit]:
    for first in range(0, len(dataset.items), size):
        yield Unit(dataset.kind, dataset.items[first : first + size], (preamble,))


def check_request(request: Request | Masked, where: str, model: str, context: int | None) -> None:
    if not request.span and isinstance(request, Masked):
        raise InputError(f"{where}: the sentences share no token, and a masked model is scored on those that they do")
    if not request.span:
        raise InputError(f"{where}: no token is left to score (--protocol paper drops each text's first one)")
    if context and len(request.tokens) > context:
        raise InputError(
            f"{where}: {len(request.span)} tokens after {len(request.tokens) - len(request.span)} of preamble and "
            f"context make {len(request.tokens)}, but {model} takes {context}"
        )


def span_table(requests: Sequence[Request], logprobs: list[Logprobs], where: Callable[[int], str]) -> pl.DataFrame:
    """Return each request's `logprob`, `token_ids` and `token_logprobs`. `where` names a request by its number."""
    ids = pl.Series("token_ids", [request.span for request in requests], dtype=pl.List(pl.Int32))
    return _logprob_table(logprobs, where).select("logprob", ids, "token_logprobs")


def _logprob_table(logprobs: list[Logprobs], where: Callable[[int], str]) -> pl.DataFrame:
    flat = np.concatenate(logprobs)
    owner = np.repeat(np.arange(len(logprobs)), list(map(len, logprobs)))
    if (bad := np.flatnonzero(~np.isfinite(flat))).size:
        raise RunError(f"{where(owner[bad[0]])}: the model gave a logprob of {flat[bad[0]]}; try --dtype float32")
    tokens = pl.DataFrame({"owner": pl.Series(owner).set_sorted(), "token_logprobs": flat})
    lists = tokens.group_by("owner", maintain_order=True).agg("token_logprobs")["token_logprobs"]
    return pl.DataFrame([pl.Series("logprob", np.bincount(owner, flat)), lists])


def unit_table(unit: Unit, requests: Sequence[Request], logprobs: list[Logprobs], spans: Spans) -> pl.DataFrame:
    places = unit.places()
    table = _logprob_table(logprobs, lambda number: unit.items[places[number, 1]].where)
    numbers: dict[Ids, int] = {}
    rows = np.array([numbers.setdefault(request.span, len(numbers)) for request in requests])
    described = _described(tuple(numbers), spans)[rows]
    index = pl.DataFrame(places, ["preamble", "item", "option"], orient="row")
    columns = [
        table["logprob"],
        described["token_ids"],
        table["token_logprobs"],
        described["length"],
        described["tokens"],
    ]
    return index.hstack(columns)


@lru_cache(maxsize=16)  # the same spans come back under every preamble
def _described(distinct: tuple[Ids, ...], spans: Spans) -> pl.DataFrame:
    owner = np.repeat(np.arange(len(distinct)), list(map(len, distinct)))
    ids = pl.Series([token for span in distinct for token in span], dtype=pl.Int32)
    tokens = pl.DataFrame(
        {"owner": owner, "token_ids": ids, "tokens": [text for span in distinct for text in spans.pieces(span)]}
    )
    return tokens.group_by("owner", maintain_order=True).agg("token_ids", "tokens", length=pl.len().cast(pl.Int32))


def items_table(dataset: Dataset) -> pl.DataFrame:
    rows = [[getattr(item, name) for name in ITEM_COLUMNS] for item in dataset.items]
    return pl.DataFrame(rows, schema=ITEM_COLUMNS, orient="row")
