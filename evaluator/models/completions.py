"""Jobs of generating text, which causal models and encoder-decoders share."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, replace

import polars as pl

from evaluator.engines.banned import Banned
from evaluator.engines.base import Ids
from evaluator.engines.generation import Generated, Generation
from evaluator.hashing import digest_of_numbers
from evaluator.models.answers import item_table
from evaluator.models.base import Job
from evaluator.models.local import LocalModel
from evaluator.models.queries import Steering


def generation_job(model: LocalModel, task: Generation, steering: Steering, before: list[Ids]) -> Job:
    """`before` has the tokens that each prompt's new ones join on to, as the user reads them."""
    if steering.banned:
        task = replace(task, banned=Banned(steering.banned, before, model.spec.checkpoint))
    contrast = astuple(task.contrast) if task.contrast.decay else None
    tokens = digest_of_numbers([list(task.prompts), before, task.ends, task.opening])
    given = ["generation", tokens, task.seeds, asdict(task.decoding), contrast, steering.banned]

    def tables(generated: Generated) -> list[pl.DataFrame]:
        # With the prompt before it, as SentencePiece drops the space that starts a text.
        decode, both = model.spans.decode, zip(before, generated.tokens, strict=True)
        texts = [decode(prompt + tail)[len(decode(prompt)) :] for prompt, tail in both]
        ids = pl.Series([list(tail) for tail in generated.tokens], dtype=pl.List(pl.Int32))
        return [item_table(continuation=texts, tokens=ids)]

    return model.job(task, [steering], [given], tables)


def end_tokens(model: LocalModel, more: Sequence[int | None] = ()) -> Ids:
    """Collect the tokens that end a text, by the tokenizer and by the config."""
    stated = model.spec.checkpoint.load_config().get_text_config().eos_token_id
    ends = [model.spans.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated]), *more]
    return tuple(token for token in dict.fromkeys(ends) if token is not None)
