"""A conversation and a reply, as plain data. Messages, tools and their calls are in OpenAI's format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.settings import Decoding

Json = Mapping[str, Any]

TAG = r"(?i:(?:\w+:)?(?:think|thinking|thoughts?|reasoning|reflection|analysis|scratchpad))"
OPENS = (
    rf"<{TAG}>|\[(?:THINK|THOUGHT)\w*\]|◁think▷|<\|(?i:(?:begin_of|start)_th\w+)\|>"
    r"|<\|channel\|?>(?:analysis|thought)|^analysis(?=[A-Z])"
)
CLOSES = (
    rf"</{TAG}>|\[/{TAG}\]|◁/think▷|<\|(?i:end_(?:of_)?th\w+)\|>|<channel\|>"
    r"|<\|channel\|>final<\|message\|>|assistantfinal"
)
MARKS = re.compile(f"({OPENS})|{CLOSES}")


@dataclass(frozen=True)
class Reply:
    text: str
    thought: str | None = None
    tool_calls: Sequence[Json] = ()  # each has an `id`, and a `function` with its `name` and its `arguments` as JSON
    finish_reason: str | None = None
    served_model: str | None = None  # as the server names it
    refusal: str | None = None  # where the server gives one apart from the text
    logprobs: Sequence[Json] | None = None  # for the first tokens: the `token`, and the `top` [token, logprob]
    limit: int = 0  # of tokens, as it was asked
    prompt_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def reasoned(self) -> bool:
        return bool(self.thought or self.reasoning_tokens or MARKS.search(self.text))

    @property
    def cut_off(self) -> bool:
        return self.finish_reason == "length"


@dataclass(frozen=True)
class Conversation:
    """Messages that a model is to reply to. Without `decoding`, a local model is greedy and a server does as usual."""

    messages: Sequence[Json]
    tools: Sequence[Json] = ()
    decoding: Decoding | None = None

    def __post_init__(self) -> None:
        if not self.messages or not all(isinstance(each, Mapping) and "role" in each for each in self.messages):
            raise InputError('a conversation needs a list of messages such as {"role": "user", "content": "Hello"}')

    def __hash__(self) -> int:
        return hash(digest(self.messages))

    @classmethod
    def of(cls, prompt: "str | Conversation") -> "Conversation":
        """A plain prompt is a conversation of one message."""
        return cls([{"role": "user", "content": prompt}]) if isinstance(prompt, str) else prompt

    def then(self, turn: str | Reply) -> "Conversation":
        """Add the user's next message, or the model's reply without its thought."""
        message: dict[str, object] = {"role": "user", "content": turn}
        if isinstance(turn, Reply):
            message = {"role": "assistant", "content": turn.text or turn.refusal or ""}
            message |= {"tool_calls": list(turn.tool_calls)} if turn.tool_calls else {}
        return replace(self, messages=[*self.messages, message])

    def instructed(self, system: str | None, preamble: str, default: str = "") -> "Conversation":
        """Join the user's system prompt, its own and a preamble. `default` stands in if there is no prompt."""
        if not system and not preamble:
            return self
        own, rest = self._split()
        prompts = [system, own] if system or own else [default]
        return replace(self, messages=[{"role": "system", "content": _paragraphs(*prompts, preamble)}, *rest])

    def without_system_turn(self) -> "Conversation":
        """Put the system prompt before the first message's text, for a model that has no turn for it."""
        system, rest = self._split()
        if not system or not rest:
            return self
        return replace(self, messages=[{**rest[0], "content": _paragraphs(system, text_of(rest[0]))}, *rest[1:]])

    def written(self) -> dict[str, object]:
        """Return all that a reply depends on. For a plain prompt that is its messages alone, as it has always been."""
        fields = {"messages": self.messages, "tools": self.tools, "decoding": self.decoding and asdict(self.decoding)}
        return {name: value for name, value in fields.items() if value}

    def _split(self) -> tuple[str, Sequence[Json]]:
        first, *rest = self.messages
        return (text_of(first), rest) if first["role"] == "system" else ("", self.messages)


def split_thought(text: str) -> tuple[str, str]:
    """Return what a text says, and what it thinks. A template may have opened the thought, and a cut left it open."""
    if not (marks := list(MARKS.finditer(text))):
        return text, ""
    start = marks[0].start() if marks[0][1] else 0
    end = len(text) if marks[-1][1] else marks[-1].end()
    return f"{text[:start]}\n{text[end:]}".strip(), text[start:end]


def text_of(message: Json) -> str:
    """Return a message's text, which may come in parts."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p["text"] for p in content if p.get("type") == "text")


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
