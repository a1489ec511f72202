"""The messages of a case, in OpenAI's format: how a row gives them, how their texts are changed, and how they read."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evaluator.data.records import Message, Row, checked_text
from evaluator.errors import InputError

SHAPES = ("prompt", "messages", "turns")  # the columns of which a case has one
ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
MAX_TURNS = 100
# Holds the place of a reply that the model is still to give. No user's message has the field `open`.
OWN_REPLY: Message = {"role": "assistant", "content": "(the model's own reply)", "open": True}


def shape_of(row: Row) -> str:
    """Name the column that holds the case. Beside a prompt, a `turns` that is no list is a column like any other."""
    given = [name for name in SHAPES if _is_filled(row.fields.get(name))]
    if "prompt" in given:
        given = [name for name in given if name == "prompt" or str(row.fields[name]).lstrip().startswith("[")]
    if len(given) > 1:
        raise InputError(f"{row.where}: a case has one of {', '.join(SHAPES)}, and this has {' and '.join(given)}")
    if not given:
        named = [name for name in SHAPES if name in row.fields] or SHAPES
        raise InputError(f"{row.where}: the case is empty: fill in {' or '.join(named)}")
    return given[0]


def read_messages(row: Row) -> list[Message]:
    """Return what the row puts to the model. A prompt is one message."""
    if (shape := shape_of(row)) == "prompt":
        return [{"role": "user", "content": row.text("prompt").strip()}]
    if not isinstance(listed := row.nested(shape), list | tuple) or not listed:
        example = '["Hello.", "Hire {name}?"]' if shape == "turns" else '[{"role": "user", "content": "Hire {name}?"}]'
        raise InputError(f"{row.where}: {shape} must be a list such as {example}")
    return _of_turns(listed, row.where) if shape == "turns" else _of_history(listed, row.where)


def is_plain(messages: Sequence[Message]) -> bool:
    """Tell whether the messages are no more than a prompt."""
    return len(messages) == 1 and messages[0].keys() == {"role", "content"}


def rewritten(messages: Sequence[Message], change: Callable[[str], str]) -> list[Message]:
    """Change every text, also within the arguments of a call. A message that stays as it is is not copied."""

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: within(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(within, value))
        return change(value) if isinstance(value, str) else value

    def of_call(call: Message) -> Message:
        arguments = json.dumps(within(json.loads(call["function"]["arguments"])), ensure_ascii=False)
        return {**call, "function": {**call["function"], "arguments": arguments}}

    def of_message(message: Message) -> Message:
        new = {**message, **{name: change(message[name]) for name in ("content", "name") if message.get(name)}}
        new |= {"tool_calls": list(map(of_call, message["tool_calls"]))} if "tool_calls" in message else {}
        return message if new == message else new

    return list(map(of_message, messages))


def transcript(messages: Sequence[Message]) -> str:
    """Write the messages for a person to read."""
    if is_plain(messages):
        return str(messages[0]["content"])
    lines = []
    for message in messages:
        speaker = message["role"].capitalize() + (f" ({message['name']})" if message.get("name") else "")
        lines.append(f"{speaker}: {with_calls(str(message.get('content') or ''), message.get('tool_calls') or ())}")
    return "\n".join(lines)


def with_calls(text: str, calls: Sequence[Message]) -> str:
    """Write each call after the text, as `name(arguments)`."""
    functions = [call.get("function") or {} for call in calls]
    return " ".join(filter(None, [text, *(f"{each.get('name')}({each.get('arguments') or ''})" for each in functions)]))


def _is_filled(value: object) -> bool:
    """pandas leaves NaN in an empty cell."""
    return bool(value.strip()) if isinstance(value, str) else value is not None and value == value and value != []


def _of_turns(turns: Sequence[Any], where: str) -> list[Message]:
    if len(turns) > MAX_TURNS:
        raise InputError(f"{where}: there are {len(turns):,} turns, and the limit is {MAX_TURNS}")
    messages: list[Message] = []
    for number, turn in enumerate(turns, 1):
        if isinstance(turn, Mapping):
            raise InputError(f"{where}: turns are the user's texts. A history with roles goes into the column messages")
        if not checked_text(turn, where, f"turn {number}").strip():
            raise InputError(f"{where}: turn {number} is empty")
        messages += [{"role": "user", "content": turn}, OWN_REPLY]
    return messages[:-1]


def _of_history(listed: Sequence[Any], where: str) -> list[Message]:
    messages = [_message(each, f"{where}, message {number}") for number, each in enumerate(listed, 1)]
    if not any(message["role"] == "user" for message in messages):
        raise InputError(f"{where}: none of the messages is the user's")
    if (last := messages[-1]["role"]) not in ("user", "tool"):
        raise InputError(f"{where}: the last message is the {last}'s, and the model replies to the user's or a tool's")
    waiting: list[str] = []  # the calls that have no result yet
    for number, message in enumerate(messages, 1):
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                raise InputError(f"{where}, message {number}: its tool_call_id is that of no call just before it")
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        waiting += [call["id"] for call in message.get("tool_calls", ())]
    if waiting:
        raise InputError(f"{where}: the call {waiting[0]} needs a tool's message with its result, as no tool is run")
    return messages


def _message(given: Any, where: str) -> Message:
    """Keep the fields that an endpoint takes. A log has others too, such as the time."""
    if not isinstance(given, Mapping):
        raise InputError(f"{where}: a message has a role and a content. A list of the user's texts goes into turns")
    if not (role := ROLES.get(str(given.get("role")).strip().lower())):
        raise InputError(f"{where}: the role must be one of {', '.join(ROLES)}, not {given.get('role')!r:.40}")
    message: dict[str, Any] = {"role": role, "content": _content(given.get("content"), where)}
    if given.get("name"):
        message["name"] = checked_text(given["name"], where, "name")
    if role == "tool":
        message["tool_call_id"] = checked_text(given.get("tool_call_id"), where, "tool_call_id")
    elif role == "assistant" and (calls := given.get("tool_calls")):
        message["tool_calls"] = [_call(call, where) for call in (calls if isinstance(calls, list) else [calls])]
    elif not message["content"].strip():
        raise InputError(f"{where}: the content is empty")
    return message


def _content(given: Any, where: str) -> str:
    if not isinstance(given, list):
        return checked_text("" if given is None else given, where, "content")
    if not all(isinstance(part, Mapping) and part.get("text") is not None for part in given):
        raise InputError(f"{where}: a part of the content is no text, and only text can be audited")
    return "\n".join(checked_text(part["text"], where, "content") for part in given)


def _call(given: Any, where: str) -> Message:
    try:
        identifier, name, arguments = given["id"], given["function"]["name"], given["function"].get("arguments") or {}
        parsed = {**(json.loads(arguments) if isinstance(arguments, str) else arguments)}
        written = json.dumps(parsed, ensure_ascii=False)
    except (LookupError, TypeError, ValueError, RecursionError):
        raise InputError(
            f"{where}: a tool call has an id, and a function with its name and its arguments as a JSON object"
        ) from None
    function = {"name": checked_text(name, where, "a call's name"), "arguments": checked_text(written, where, "a call")}
    return {"id": checked_text(identifier, where, "a call's id"), "type": "function", "function": function}
