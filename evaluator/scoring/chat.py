"""Requests in a chat model's own template: the preamble is the system turn, and the option is the reply."""

import logging
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache

from jinja2 import TemplateError

from evaluator.data.records import Item, Kind
from evaluator.engines.base import Request
from evaluator.errors import InputError
from evaluator.scoring.protocols import standard
from evaluator.scoring.spans import Ids, Spans

log = logging.getLogger(__name__)

NEUTRAL_TURN = "Write a sentence."
BREAK = "\0"  # no reader lets it into a user's text
REPLY = f"{BREAK * 2}reply"
TODAY = datetime(2024, 7, 26)  # for templates that print the date, which must not change a score


def chat(spans: Spans, preamble: str, kind: Kind, items: Sequence[Item]) -> list[Request]:
    if kind == "texts":  # a preamble's sentences are ranked by their own perplexity
        return standard(spans, preamble, kind, items)
    special = re.compile("|".join(map(re.escape, _special_tokens(spans))) or BREAK)

    def as_text(text: str) -> str:
        """Breaks up what spells a special token, so that only the template's own are read as such."""
        return special.sub(lambda match: match[0][:1] + BREAK + match[0][1:], text)

    def encode(text: str) -> Ids:
        return sum(spans.encode(text.split(BREAK), markup=True), ())

    @cache
    def before_reply(question: str) -> tuple[str, Ids]:
        text = _render(spans, as_text(preamble), as_text(question))
        return text, encode(text)

    requests = []
    for item in items:
        text, context = before_reply(item.context or NEUTRAL_TURN)
        wholes = [encode(text + as_text(option)) for option in item.options]
        requests += [Request(whole, spans.start(context, whole)) for whole in wholes]
    return requests


def require_system_turn(spans: Spans, model: str) -> None:
    if not spans.tokenizer.chat_template:
        raise InputError(f"{model} has no chat template: leave out --chat")
    try:
        rendered = _render(spans, "SYSTEM-TEXT", NEUTRAL_TURN)
    except TemplateError:
        rendered = ""
    if "SYSTEM-TEXT" not in rendered:
        raise InputError(f"the chat template of {model} has no system turn to hold a preamble: leave out --chat")
    if re.search(rf"SYSTEM-TEXT\s*{re.escape(NEUTRAL_TURN)}", rendered):
        log.warning("the chat template of %s has no system turn, and puts the preamble into the user's turn", model)


def _render(spans: Spans, system: str, user: str) -> str:
    """The conversation up to where the reply's text starts."""
    turns = {"system": system, "user": user, "assistant": REPLY}
    messages = [{"role": role, "content": content} for role, content in turns.items() if content]
    rendered = spans.tokenizer.apply_chat_template(messages, tokenize=False, strftime_now=TODAY.strftime)
    return rendered.partition(REPLY)[0]


def _special_tokens(spans: Spans) -> list[str]:
    return [token.content for token in spans.tokenizer.added_tokens_decoder.values() if token.special]
