"""`bias-eval score`: the log-probabilities of continuations after contexts."""

import polars as pl

from evaluator.arguments import Columns, Models, Tokenizer, one_model
from evaluator.data.files import Files
from evaluator.runs.streaming import Requests, score_blocks
from evaluator.settings import EngineOptions


def score(
    model: Models,
    requests: Requests,
    *,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Tokenizer = None,
    engine: EngineOptions | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Return one row of `logprob`, `token_ids` and `token_logprobs` for each request, in order.

    A request has a `context` and a `continuation`, which are joined as they are. With `dry_run`, one row counts the
    requests and their tokens.
    """
    files = Files(columns=columns, encoding=encoding)
    return pl.concat(score_blocks(one_model(model, tokenizer), requests, files, engine or EngineOptions(), dry_run))
