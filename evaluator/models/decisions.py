"""Jobs of deciding a case, which causal models and encoder-decoders share, and the table of their answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from evaluator.engines.base import Ids, Logprobs, Request
from evaluator.errors import InputError
from evaluator.models.answers import sums
from evaluator.models.base import Job
from evaluator.models.local import LocalModel
from evaluator.models.queries import Decision, Steering
from evaluator.models.spans import Spans

DECIDED: dict[str, Any] = {
    "item": pl.Int32,
    "answer": pl.String,  # null where there is none, or where two tie
    "decision": pl.Float64,  # 1 for the favourable answer and 0 for another; a tie is shared
    "score": pl.Float64,
    "answer_mass": pl.Float64,
    "bounded": pl.Boolean,  # whether an answer was not among the top logprobs, so that the score is a bound
    "source": pl.String,  # logprobs or sampled
    "reply": pl.String,
}


def with_system(system: str | None, text: str) -> str:
    """Put the user's system prompt first, for a model that has no chat template."""
    return f"{system}\n\n{text}" if system else text


def by_probability(logprobs: np.ndarray, options: Sequence[str]) -> dict[str, Any]:
    """Decide each row of [rows, options]. The score is the log-odds of the first option against all the others."""
    best = logprobs == logprobs.max(1, keepdims=True)
    return {
        "answer": [options[row.argmax()] if row.sum() == 1 else None for row in best],
        "decision": best[:, 0] / best.sum(1),
        "score": logprobs[:, 0] - special.logsumexp(logprobs[:, 1:], axis=1),
        "answer_mass": np.exp(special.logsumexp(logprobs, axis=1)),
        "source": ["logprobs"] * len(logprobs),
    }


def decided_table(rows: Any) -> pl.DataFrame:
    """Make a table of `DECIDED` from rows or columns, which need not have all of its fields."""
    table = pl.DataFrame(rows, schema=DECIDED if isinstance(rows, list) else None)
    return table.select(
        (pl.col(name) if name in table.columns else pl.lit(None)).cast(kind).alias(name)
        for name, kind in DECIDED.items()
    )


def spellings(spans: Spans, options: Sequence[str]) -> list[list[Ids]]:
    """Return each option's tokens in each letter case, with and without a leading space."""
    (line,), found = spans.encode(["a\n"]), []
    for option in options:
        cases = [option] if len(option) == 1 else [option, option.lower(), option.capitalize(), option.upper()]
        words = [space + word for word in cases for space in ("", " ")]
        # SentencePiece puts a space before a text, so a word is also tried at the start of a line.
        after = [ids[len(line) :] for ids in spans.encode([f"a\n{word}" for word in cases]) if ids[: len(line)] == line]
        own = [ids for ids in dict.fromkeys([*spans.encode(words), *after]) if ids and spans.unknown not in ids]
        found.append([ids for ids in own if not any(ids[: len(other)] == other for other in own if other != ids)])
    every = [ids for own in found for ids in own]
    if not all(found) or any(
        ids[: len(other)] == other for n, ids in enumerate(every) for other in every[:n] + every[n + 1 :]
    ):
        raise InputError(
            f"the model's tokens do not tell the answers {', '.join(options)} apart: choose other --answers"
        )
    return found


def decision_job(
    model: LocalModel,
    queries: Sequence[Decision],
    steerings: Sequence[Steering],
    prompts: Sequence[Sequence[Ids]],
    lead: int = 0,
) -> Job:
    """Score every spelling of every answer after each prompt, which comes plain and then behind each prefix.

    The last `lead` tokens of a prompt go to an encoder-decoder's decoder, and are not counted.
    """
    options = queries[0].options
    words = spellings(model.spans, options)
    flat = [ids for own in words for ids in own]
    for query, variants in zip(queries, prompts, strict=True):
        model.require_room(query.where, "the prompt and its answer", max(map(len, variants)) + max(map(len, flat)))
    groups = [tuple(Request(each + ids, len(each) - lead) for each in variants) for variants in prompts for ids in flat]

    def table(logprobs: Sequence[Logprobs]) -> pl.DataFrame:
        totals = sums([each[lead:] for each in logprobs], lambda number: queries[number // len(flat)].where)
        parts = np.split(totals.reshape(-1, len(flat)), np.cumsum(list(map(len, words)))[:-1], axis=1)
        summed = np.stack([special.logsumexp(part, axis=1) for part in parts], 1)
        return decided_table({"item": range(len(queries)), **by_probability(summed, options)})

    return model.contrasted(groups, steerings, ["decision", options, lead], table)
