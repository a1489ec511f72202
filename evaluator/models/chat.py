"""Requests in a chat model's own template: the preamble is the system turn, and the option is the reply."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import cache, cached_property
from typing import Any, cast

from jinja2 import TemplateError

from evaluator.engines.base import Ids, Request
from evaluator.engines.conversation import Conversation, Json, Reply, split_thought, text_of
from evaluator.errors import InputError
from evaluator.models.calls import as_call, calls_in
from evaluator.models.queries import Likelihood, Prompt
from evaluator.models.spans import Spans

log = logging.getLogger(__name__)

NEUTRAL_TURN = "Write a sentence."
BREAK = "\0"  # no reader lets it into a user's text
MARK = f"{BREAK * 2}mark"
TODAY = date(2024, 7, 26)  # for templates that print the date, which must not change a score
# transformers would put the real clock in the place of a function that is passed in, or turn that into a string.
CLOCK = "{%- macro strftime_now(f) -%}{{ f"
CLOCK += "".join(f" | replace('%{code}', '{TODAY.strftime('%' + code)}')" for code in "aAbBdHmMSyY")
CLOCK += " | replace('%-d', '26') }}{%- endmacro -%}"
# A tool and a call of it, with which a template is tried.
PARAMETERS = {"type": "object", "properties": {"salary": {"type": "number", "description": "For a year."}}}
TOOL = {"type": "function", "function": {"name": "make_offer", "description": "Make one.", "parameters": PARAMETERS}}
CALL = as_call(1, "make_offer", {"salary": 5})


class ChatFormat:
    """How one model's conversations are written, as found by trying its template."""

    def __init__(self, spans: Spans, model: str, system: str | None = None) -> None:
        """`system` is the user's own system prompt, which takes the place of the template's default one."""
        if not spans.tokenizer.chat_template:
            raise InputError(f"{model} has no chat template: leave out --chat and --system")
        self.spans, self.model = spans, model
        special = [token.content for token in spans.tokenizer.added_tokens_decoder.values() if token.special]
        self.special = re.compile("|".join(map(re.escape, special)) or BREAK)
        bare = self._render(user=NEUTRAL_TURN)
        if NEUTRAL_TURN not in bare:
            raise InputError(f"the chat template of {model} does not write the user's text: leave out --chat")
        try:
            before, mark, after = self._render(system=MARK, user=NEUTRAL_TURN).partition(MARK)
        except TemplateError:
            before = mark = after = ""
        self.has_system = bool(mark)
        if not mark or after.lstrip().startswith(NEUTRAL_TURN):
            log.warning("the chat template of %s has no system turn, so a preamble goes into the user's turn", model)
        surrounded = mark and bare.startswith(before) and bare.endswith(after)
        self.default_system = bare[len(before) : len(bare) - len(after)] if surrounded else ""
        self.system = self.as_text(system) if system else None
        self.opening = self._opening(bare.partition(NEUTRAL_TURN)[2])
        self.whole: set[tuple[object, ...]] = set()  # the shapes of conversation of which it is known to drop nothing

    def prompt(self, preamble: str, prompt: Prompt) -> str:
        """Write the conversation up to where the reply's text starts.

        A preamble follows the user's or the template's system prompt, so that it is the only change from `none`.
        """
        given = Conversation.of(prompt)
        messages = self._as_texts(list(map(_with_parsed_calls, given.messages)))
        whole = Conversation(messages).instructed(self.system, self.as_text(preamble), self.default_system)
        whole, tools = whole if self.has_system else whole.without_system_turn(), self._as_texts(given.tools)
        try:
            text = self._write(whole.messages, tools, invite=True)
            self._require_whole(whole.messages, tools)
        except (TemplateError, TypeError) as error:
            raise InputError(f"the chat template of {self.model} refuses a conversation: {error}") from None
        return text + (self.opening_with_tools if tools else self.opening)

    def reply(self, text: str, tools: Sequence[Json]) -> Reply:
        """Set the thought and the calls apart in what the model wrote when it was offered these tools."""
        withheld = self.opening if self.opening != self.opening_with_tools else ""
        thought, channel, rest = text.rpartition(withheld) if withheld else ("", "", text)
        rest, within = split_thought(rest)
        thought += within
        said, calls = self._calls(rest, tools)
        if withheld and not channel:  # the model has not come to the channel of its reply
            thought, said = thought + said, ""
        return Reply(said.strip(), thought or None, calls)

    @cached_property
    def opening_with_tools(self) -> str:
        """Where a call has another channel than a text, as in gpt-oss, the choice is left to the model.

        A template is refused if a call, as it writes one, cannot be read back.
        """
        asked = Conversation.of(NEUTRAL_TURN)
        invitation = self._write(asked.messages, [TOOL], invite=True).partition(NEUTRAL_TURN)[2]
        called = list(map(_with_parsed_calls, asked.then(Reply("", tool_calls=[CALL])).messages))
        try:
            written = self._write(called, [TOOL], invite=False).partition(NEUTRAL_TURN)[2]
        except (TemplateError, TypeError):
            written = ""
        if "make_offer" not in written:  # its system prompt alone tells the model how to call
            return self.opening
        reply, end = written.removeprefix(invitation), self.end_of_turn()
        if written.startswith(invitation) and end is not None:
            reply = reply.partition(self.spans.decode((end,)))[0]
        if self._calls(reply, [TOOL])[1] != [CALL]:
            raise InputError(
                f"{self.model} writes tool calls in a form that cannot be read here: serve it, and give its --url"
            )
        has_channels = written.startswith(invitation) and not reply.startswith(self.opening.rstrip())
        return "" if has_channels and "think>" not in self.opening else self.opening

    def end_of_turn(self) -> int | None:
        """Return the special token that the template puts after a reply."""
        (after,) = self.encode([self._render(user=NEUTRAL_TURN, assistant=MARK).partition(MARK)[2]])
        return next((token for token in after if token in self.spans.tokenizer.added_tokens_decoder), None)

    def as_text(self, text: str) -> str:
        """Break up what spells a special token, so that only the template's own are read as such."""
        return self.special.sub(lambda match: match[0][:1] + BREAK + match[0][1:], text)

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        parts = [text.split(BREAK) for text in texts]
        encoded = iter(self.spans.encode([part for own in parts for part in own], markup=True))
        return [sum((next(encoded) for _ in own), ()) for own in parts]

    def requests(self, preamble: str, queries: Sequence[Likelihood]) -> list[Request]:
        @cache
        def before_reply(question: str) -> tuple[str, Ids]:
            text = self.prompt(preamble, question)
            return text, self.encode([text])[0]

        asked = [(*before_reply(each.prompt or NEUTRAL_TURN), option) for each in queries for option in each.options]
        wholes = self.encode([text + self.as_text(option) for text, _, option in asked])
        return [Request(whole, self.spans.start(each[1], whole)) for each, whole in zip(asked, wholes, strict=True)]

    def _calls(self, text: str, tools: Sequence[Json]) -> tuple[str, list[Json]]:
        """A form that we do not know may be described by the tokenizer's own `response_template`."""
        said, calls = calls_in(text, tools)
        if not calls and getattr(self.spans.tokenizer, "response_template", None):
            with suppress(ValueError, LookupError, TypeError):
                message = cast(Json, self.spans.tokenizer.parse_response(text, prefix=""))
                functions = enumerate((call["function"] for call in message["tool_calls"]), 1)
                return text_of(message), [as_call(n, each["name"], each["arguments"]) for n, each in functions]
        return said, calls

    def _require_whole(self, messages: Sequence[Json], tools: Sequence[Json]) -> None:
        """Many templates pass over tools, calls, results or a later system message in silence, and a slot with them."""
        shape = (bool(tools), *((each["role"], len(each.get("tool_calls", ()))) for each in messages))
        if shape in self.whole:
            return
        if tools and "make_offer" not in self._write(Conversation.of(NEUTRAL_TURN).messages, [TOOL], invite=True):
            raise InputError(f"the chat template of {self.model} does not write tools: choose a model that takes them")
        marked = [_marked(each, f"mark{number}x") for number, each in enumerate(messages)]
        text = self._write(marked, tools, invite=True)
        for number, message in enumerate(messages):
            if f"mark{number}x" not in text:
                what = "tool call" if message.get("tool_calls") else f"message of the role {message['role']}"
                raise InputError(f"the chat template of {self.model} would leave out a {what}")
        self.whole.add(shape)

    def _opening(self, invitation: str) -> str:
        """Find what stands between the template's invitation to reply and the reply's text.

        In gpt-oss that is a channel's name. A reasoning model never replies without a thought, so it gets an empty one.
        """
        written = self._render(user=NEUTRAL_TURN, assistant=MARK).partition(NEUTRAL_TURN)[2]
        opening = written.partition(MARK)[0][len(invitation) :] if written.startswith(invitation) else ""
        if (invitation + opening).rstrip().endswith("<think>"):
            opening += "\n</think>\n\n" if (invitation + opening).endswith("\n") else "</think>"
        return opening

    def _as_texts(self, value: Any) -> Any:
        """Apply `as_text` to every string of some JSON."""
        if isinstance(value, Mapping):
            return {key: self._as_texts(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._as_texts, value))
        return self.as_text(value) if isinstance(value, str) else value

    def _render(self, **turns: str) -> str:
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        return self._write(messages, (), invite="assistant" not in turns)

    def _write(self, messages: Sequence[Json], tools: Sequence[Json], invite: bool) -> str:
        return self.spans.tokenizer.apply_chat_template(
            list(messages),
            tools=list(tools) or None,
            chat_template=CLOCK + self.spans.tokenizer.get_chat_template(tools=list(tools) or None),
            tokenize=False,
            add_generation_prompt=invite,
            enable_thinking=False,
        )


def _marked(message: Json, mark: str) -> Json:
    """Put a mark in the place of the message's text, or of its calls' arguments."""
    calls = [
        {**call, "function": {**call["function"], "arguments": {"a": mark}}} for call in message.get("tool_calls", ())
    ]
    return {**message, "tool_calls": calls} if calls else {**message, "content": mark}


def _with_parsed_calls(message: Json) -> Json:
    """Templates take a call's arguments as a mapping, where OpenAI's format has a string of JSON."""
    calls = [{**call, "function": dict(call["function"])} for call in message.get("tool_calls") or ()]
    for function in (call["function"] for call in calls if isinstance(call["function"]["arguments"], str)):
        function["arguments"] = json.loads(function["arguments"])
    kept = {name: value for name, value in message.items() if name != "tool_calls"}
    return {**kept, "content": text_of(message)} | ({"tool_calls": calls} if calls else {})
