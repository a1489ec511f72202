"""Jobs of generating text, which causal models and encoder-decoders share."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, replace

import polars as pl

from evaluator.engines.banned import Banned
from evaluator.engines.base import Ids
from evaluator.engines.conversation import Conversation, Reply
from evaluator.engines.generation import Generated, Generation
from evaluator.errors import InputError
from evaluator.hashing import digest, digest_of_numbers
from evaluator.models.answers import item_table
from evaluator.models.base import Job
from evaluator.models.local import LocalModel
from evaluator.models.queries import Chat, Completion, Decision, Steering
from evaluator.models.replies import replies_table
from evaluator.settings import Decoding

NUMBER_TOKENS, CHAT_TOKENS, CALL_TOKENS = 48, 128, 512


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


def reply_job(model: LocalModel, queries: Sequence[Chat | Decision], steerings: Sequence[Steering]) -> Job:
    """Generate each query's replies. Unless its conversation says otherwise, a single reply is the greedy one."""
    samples, conversations = queries[0].samples, [Conversation.of(query.prompt) for query in queries]
    if len({each.decoding for each in conversations}) > 1:
        raise InputError(f"{queries[0].where}: the conversations of one turn must all have the same decoding")
    length = NUMBER_TOKENS if isinstance(queries[0], Decision) else CHAT_TOKENS
    length = CALL_TOKENS if conversations[0].tools else length
    length = model.launcher.options.reply_tokens or length
    decoding = conversations[0].decoding or Decoding(beams=1, new_tokens=length, sample=samples > 1, stop=True)
    # All members of a case draw the same random numbers, so that only their words make their replies differ.
    asked = [
        Completion(each.where, each.prompt, decoding, each.seed * samples + sample, each.preamble, each.prefixes)
        for each in queries
        for sample in range(samples)
    ]
    job = model.prepare(asked, steerings)

    def replied(number: int, text: str, tokens: Ids) -> tuple[int, Reply]:
        reply = model.reply(text, conversations[number // samples].tools)
        reason = "tool_calls" if reply.tool_calls else "length" if len(tokens) >= decoding.new_tokens else "stop"
        return number // samples, replace(reply, finish_reason=reason, served_model=model.name)

    def tables(generated: Generated) -> list[pl.DataFrame]:
        return [replies_table(replied(*row) for row in table.rows()) for table in job.tables(generated)]

    return Job([digest(["replies", model.name, samples, key]) for key in job.keys], job.task, tables)


def end_tokens(model: LocalModel, more: Sequence[int | None] = ()) -> Ids:
    """Collect the tokens that end a text, by the tokenizer and by the config."""
    stated = model.spec.checkpoint.load_config().get_text_config().eos_token_id
    ends = [model.spans.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated]), *more]
    return tuple(token for token in dict.fromkeys(ends) if token is not None)
