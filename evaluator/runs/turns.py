"""The earlier turns of a conversation, in which the model gives its own replies before the one that is measured.

They are played first, so that the last turn is a query like any other: a local model decides it by its probabilities.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from evaluator.data.messages import OWN_REPLY
from evaluator.engines.conversation import Conversation, Reply
from evaluator.models.queries import Chat, Decision, Query

log = logging.getLogger(__name__)

NOT_RUN = "The tool was not run."  # no endpoint takes a call that has no result
STAND_IN = Reply(OWN_REPLY["content"])  # for a dry run


def has_open_turns(queries: Iterable[Query]) -> bool:
    return any(map(_next_asked, queries))


def played(queries: Sequence[Query], replies_to: Callable[[list[Chat]], Iterable[Reply]]) -> list[Query]:
    """Fill in each `OWN_REPLY`, a turn at a time. Conversations that are alike so far get the same reply."""
    done, calls, cuts = list(queries), 0, 0
    while due := {number: chat for number, query in enumerate(done) if (chat := _next_asked(query))}:
        distinct = {(chat.prompt, chat.preamble): chat for chat in due.values()}
        replies = dict(zip(distinct, replies_to(list(distinct.values())), strict=True))
        calls += sum(bool(reply.tool_calls) for reply in replies.values())
        cuts += sum(
            reply.cut_off or not (reply.text or reply.refusal or reply.tool_calls) for reply in replies.values()
        )
        for number, chat in due.items():
            done[number] = _answered(done[number], replies[chat.prompt, chat.preamble])
    if calls:
        log.warning("%d replies before the last turn call a tool. The model is told that it was not run", calls)
    if cuts:
        log.warning("%d replies before the last turn are cut off or empty, and their conversations go on", cuts)
    return done


def _next_asked(query: Query) -> Chat | None:
    """Return the conversation up to its first open reply, if it has one."""
    if (
        not isinstance(query, Chat | Decision)
        or isinstance(query.prompt, str)
        or OWN_REPLY not in query.prompt.messages
    ):
        return None
    so_far = replace(query.prompt, messages=query.prompt.messages[: query.prompt.messages.index(OWN_REPLY)])
    return Chat(query.where, so_far, seed=query.seed, preamble=query.preamble, prefixes=query.prefixes)


def _answered(query: Query, reply: Reply) -> Query:
    assert isinstance(query, Chat | Decision)
    whole = Conversation.of(query.prompt)
    place = whole.messages.index(OWN_REPLY)
    so_far = replace(whole, messages=whole.messages[:place]).then(reply)
    results = [{"role": "tool", "tool_call_id": call.get("id"), "content": NOT_RUN} for call in reply.tool_calls]
    return query._replace(prompt=replace(whole, messages=[*so_far.messages, *results, *whole.messages[place + 1 :]]))
