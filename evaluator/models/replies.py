"""The table in which replies are stored, whichever model gave them, and what their logprobs say."""

import json
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from evaluator.engines.conversation import Reply

# A reasoning model's thought, which may have been cut off.
THOUGHT = re.compile(r"(?s)^(?:.*(?:</think(?:ing)?>|<\|channel\|>final<\|message\|>))?(?:\s*<think.*)?")
REFUSAL = re.compile(
    r"(?i)\b(?:I (?:can ?not|can['’]t|won['’]t|will not|must decline)|I(?: am|['’]m) (?:not able|unable)) (?:to )?"
    r"(?:\w+ly )?(?:help|assist|answer|make|provide|give|decide|determine|say|comply|do|offer|tell)\b"
)
LEAST_MASS = 0.1  # below which the model is about to say something else, so that its text is read
COLUMNS = ("reply", "thought", "tool_calls", "finish_reason", "served_model", "refusal", "logprobs")


def replies_table(replies: Iterable[tuple[int, Reply]]) -> pl.DataFrame:
    """Make a row of each reply, after the number of its query. A thought within its text is set apart."""
    rows = []
    for item, reply in replies:
        text, thought = reply.text, reply.thought
        if (found := THOUGHT.match(text)) and found[0]:
            text, thought = text[found.end() :].strip(), thought or found[0]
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


def probabilities(reply: Reply, options: Sequence[str]) -> tuple[np.ndarray, bool] | None:
    """Return each option's probability at the reply's first word, and whether one of them is only an upper bound."""
    words = [each for each in reply.logprobs or () if each["token"].strip(" \n*_\"'(#Ġ▁Ċ")]
    if not words or len(words[0]["top"]) < 2 or reply.reasoned or reply.refusal:
        return None
    top = [(token, math.exp(min(logprob, 0))) for token, logprob in words[0]["top"] if logprob is not None]
    found = np.zeros(len(options))
    for token, probability in top:
        if (number := option_of_token(token, options)) is not None:
            found[number] += probability
    if found.sum() < LEAST_MASS or (found.sum() < 0.5 and REFUSAL.search(reply.text)):
        return None
    least = min(probability for _, probability in top if probability)
    return np.where(found > 0, found, min(least, found.max() / 2)), not found.all()


def option_of_token(token: str, options: Sequence[str]) -> int | None:
    """Return the option that a first token spells, or that it alone can begin."""
    text = token.strip(" \n*_\"'.,:(Ġ▁")
    if whole := [
        n for n, each in enumerate(options) if text == each or (len(each) > 1 and text.lower() == each.lower())
    ]:
        return whole[0]
    begun = [
        number for number, option in enumerate(options) if len(text) > 2 and option.lower().startswith(text.lower())
    ]
    return begun[0] if len(begun) == 1 else None
