"""The table in which replies are stored, whichever model gave them."""

import json
from collections.abc import Iterable

import polars as pl

from evaluator.engines.conversation import Reply, split_thought

COLUMNS = ("reply", "thought", "tool_calls", "finish_reason", "served_model", "refusal", "logprobs")


def replies_table(replies: Iterable[tuple[int, Reply]]) -> pl.DataFrame:
    """Make a row of each reply, after the number of its query. A thought within its text is set apart."""
    rows = []
    for item, reply in replies:
        text, within = split_thought(reply.text)
        thought = reply.thought or within or None
        calls = json.dumps(reply.tool_calls, ensure_ascii=False) if reply.tool_calls else None
        logprobs = json.dumps(reply.logprobs) if reply.logprobs and not reply.reasoned else None  # else the thought's
        rows.append((item, text, thought, calls, reply.finish_reason, reply.served_model, reply.refusal, logprobs))
    return pl.DataFrame(rows, schema={"item": pl.Int32, **dict.fromkeys(COLUMNS, pl.String)}, orient="row")


def replies_in(table: pl.DataFrame) -> list[Reply]:
    """Read a table of replies, or one of continuations."""
    if "continuation" in table.columns:
        return list(map(Reply, table["continuation"]))
    return [
        Reply(text, thought, json.loads(calls or "[]"), reason, model, refusal, json.loads(logprobs or "null"))
        for text, thought, calls, reason, model, refusal, logprobs in table.select(COLUMNS).rows()
    ]
