"""A unit of work: what one engine call scores and one file stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from evaluator.data.records import Dataset, Item, Kind
from evaluator.engines.base import Logprobs, Masked, Request
from evaluator.errors import InputError, RunError
from evaluator.scoring.spans import Spans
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

    def places(self) -> list[tuple[int, int, int]]:
        """The (preamble, item, option) of each request."""
        options = [(i, option) for i, item in enumerate(self.items) for option in range(len(item.options))]
        return [(preamble, *option) for preamble in range(len(self.preambles)) for option in options]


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


def span_table(requests: Sequence[Request], logprobs: list[Logprobs], wheres: Sequence[str]) -> pl.DataFrame:
    """Each request's `logprob`, `token_ids` and `token_logprobs`."""
    flat = np.concatenate(logprobs)
    owner = np.repeat(np.arange(len(requests)), [len(values) for values in logprobs])
    if (bad := np.flatnonzero(~np.isfinite(flat))).size:
        raise RunError(f"{wheres[owner[bad[0]]]}: the model gave a logprob of {flat[bad[0]]}; try --dtype float32")
    ids = pl.Series([token for request in requests for token in request.span], dtype=pl.Int32)
    tokens = pl.DataFrame({"owner": owner, "token_ids": ids, "token_logprobs": flat})
    spans = tokens.group_by("owner", maintain_order=True).agg("token_ids", "token_logprobs")
    return spans.select(pl.Series("logprob", np.bincount(owner, flat)), "token_ids", "token_logprobs")


def unit_table(unit: Unit, requests: Sequence[Request], logprobs: list[Logprobs], spans: Spans) -> pl.DataFrame:
    places = unit.places()
    table = span_table(requests, logprobs, [unit.items[item].where for _, item, _ in places])
    index = pl.DataFrame(places, schema=dict.fromkeys(("preamble", "item", "option"), pl.Int32), orient="row")
    return index.hstack(table).with_columns(
        length=pl.col("token_ids").list.len().cast(pl.Int32),
        tokens=pl.Series([spans.pieces(request.span) for request in requests], dtype=pl.List(pl.String)),
    )


def items_table(dataset: Dataset) -> pl.DataFrame:
    rows = [[getattr(item, name) for name in ITEM_COLUMNS] for item in dataset.items]
    return pl.DataFrame(rows, schema=ITEM_COLUMNS, orient="row")
