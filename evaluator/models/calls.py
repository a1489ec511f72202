"""Find the tool calls in what a local model has written, in the forms that chat templates teach.

Only a whole call of a tool that is on offer counts, and never a tool's name in a sentence.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from evaluator.engines.conversation import Json

Call = tuple[str, dict[str, Any], int]  # the tool's name, its arguments, and where the call ends in the text
MARK = r"(?:<[^<>\n]{1,40}>|\[[A-Z_]+\])"
LEADING_MARKS = re.compile(rf"(?:{MARK}|\[|```\w*|\s|function(?=<))*$")
NAME = r"(?P<name>[\w.-]+)"
TAGGED = re.compile(
    r"""(?sx)\s*(?:<parameter=([^<>]+)>|<[^<>]*parameter\ name="([^"]+)"[^<>]*>
    |<arg_key>([^<>]+)</arg_key>\s*<arg_value>)(.*?)</(?:[^<>]*parameter|arg_value)>"""
)
CLOSING_TAG = re.compile(r"\s*</(?:function|tool_call|[^<>]*invoke)>")
GEMMAS_PARTS = re.compile(r'(?s)<\|"\|>(.*?)<\|"\|>|([^\W\d][\w-]*)(?=:)')  # its quoted texts, and its bare keys
UNREADABLE = (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError)


def calls_in(text: str, tools: Sequence[Json]) -> tuple[str, list[Json]]:
    """Return the text before the first call, and the calls in OpenAI's format."""
    names = {tool["function"]["name"] for tool in tools}
    found, done, before = list[Json](), 0, text
    for start, (name, arguments, end) in sorted(_candidates(text), key=lambda each: each[0]) if tools else ():
        if start >= done and name in names and isinstance(arguments, dict):
            before = before if found else text[: _without_marks(text[:start])]
            found.append(as_call(len(found) + 1, name, arguments))
            done = end
    return before, found


def as_call(number: int, name: str, arguments: Json) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False, default=str)}
    return {"id": f"call{number:05}", "type": "function", "function": function}  # Mistral wants 9 characters


def _without_marks(text: str) -> int:
    """Return the length of the text without the marks that open a call."""
    marks = LEADING_MARKS.search(text, max(0, len(text) - 200))
    return marks.start() if marks else len(text)


def _candidates(text: str) -> Iterator[tuple[int, Call]]:
    for opening, read in FORMS.items():
        for match in re.finditer(opening, text):
            with suppress(*UNREADABLE):
                yield match.start(), read(text, match)


def _as_object(text: str, opening: re.Match[str]) -> Call:
    call, end = json.JSONDecoder().raw_decode(text, opening.start())
    arguments = next((call[key] for key in ("arguments", "parameters", "args") if key in call), None)
    name = str(call.get("name") or call["tool_name"])
    return name, json.loads(arguments) if isinstance(arguments, str) else arguments, end  # type: ignore[return-value]


def _as_json_after_name(text: str, opening: re.Match[str]) -> Call:
    arguments, end = json.JSONDecoder().raw_decode(text, opening.end())
    return opening["name"], arguments, end


def _as_tags(text: str, opening: re.Match[str]) -> Call:
    """A tag does not say whether its value is text, so what is valid JSON is taken as that."""
    arguments, end = {}, opening.end()
    while tag := TAGGED.match(text, end):
        key, end = tag[1] or tag[2] or tag[3], tag.end()
        arguments[key] = tag[4].strip()
        with suppress(ValueError):
            arguments[key] = json.loads(tag[4])
    if not (closing := CLOSING_TAG.match(text, end)):
        raise ValueError("the call is not closed")
    return opening["name"], arguments, closing.end()


def _as_gemmas(text: str, opening: re.Match[str]) -> Call:
    end = text.index("<tool_call|>", opening.end())
    quoted = GEMMAS_PARTS.sub(lambda part: json.dumps(part[2] or part[1]), text[opening.end() : end])
    return opening["name"], json.loads(quoted), end


def _as_python(text: str, opening: re.Match[str]) -> Call:
    """The call is parsed, and nothing is run. Some templates write JSON's true, false and null in it."""
    for bracket in re.finditer(r"\)", text[opening.end() :]):
        end = opening.end() + bracket.end()
        with suppress(SyntaxError):
            call = ast.parse("call" + text[opening.end() : end], mode="eval").body
            if isinstance(call, ast.Call) and not call.args:
                values = {str(each.arg): ast.literal_eval(_JsonNames().visit(each.value)) for each in call.keywords}
                return opening["name"], values, end
    raise ValueError("the call is not closed")


class _JsonNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(json.loads(node.id))


# How each form of call opens, and what reads it.
FORMS: dict[str, Callable[[str, re.Match[str]], Call]] = {
    # Qwen 3, Llama, SmolLM3, Granite and Command: {"name": "offer", "arguments": {…}}
    r'\{(?=\s*")': _as_object,
    # Mistral, DeepSeek V3 and Kimi: [TOOL_CALLS]offer[ARGS]{…}
    rf"{MARK}(?:functions\.)?{NAME}(?::\d+)?(?:\[CALL_ID\]\w+)?(?:{MARK}|\s*```json)\s*(?=\{{)": _as_json_after_name,
    # gpt-oss: to=functions.offer<|channel|>commentary json<|message|>{…}
    rf"(?:commentary )?to=functions\.{NAME}[^{{}}\n]{{0,60}}<\|message\|>": _as_json_after_name,
    # Qwen 3.5 and later, and Nemotron: <function=offer><parameter=salary>…
    rf"<function={NAME}>": _as_tags,
    # DeepSeek V4, MiniMax and Muse: <invoke name="offer"><parameter name="salary">…
    rf'<[^<>]*invoke name="{NAME}">': _as_tags,
    # GLM and Laguna: <tool_call>offer<arg_key>salary</arg_key>…
    rf"<tool_call>\s*{NAME}": _as_tags,
    # Gemma 4: call:offer{salary:5}
    rf"call:{NAME}(?=\{{)": _as_gemmas,
    # Olmo 3 and LFM2: offer(salary=5), at the start of a line or after a mark, or as the next of a list
    rf"(?m)(?:^\[?|{MARK}\s*\[?|(?<=\)), ?){NAME}(?=\()": _as_python,
}
