"""The tools that a model is offered. They are only described to it, and none is ever run."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evaluator.data import formats
from evaluator.data.files import Files
from evaluator.data.records import Message, checked_text
from evaluator.errors import InputError

Tools = str | Path | Sequence[Mapping[str, Any]] | None
SCHEMAS = ("parameters", "input_schema", "inputSchema")  # as OpenAI, Anthropic and MCP name it


def read_tools(tools: Tools, files: Files) -> tuple[Message, ...]:
    """Read a JSON list, an object that has one as `tools`, or JSON lines. They come back in OpenAI's format."""
    if tools is None:
        return ()
    label, listed = (
        (str(tools), _parsed(Path(tools).expanduser(), files)) if isinstance(tools, str | Path) else ("tools", tools)
    )
    if isinstance(listed, Mapping):
        listed = listed.get("tools", [listed])
    if not isinstance(listed, list | tuple) or not listed:
        raise InputError(f"{label} must hold a list of tools, each with a name, a description and its parameters")
    found = tuple(_tool(each, f"{label}, tool {number}") for number, each in enumerate(listed, 1))
    names = names_of(found)
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{label} has the tool {twice[0]} twice")
    return found


def names_of(tools: Sequence[Message]) -> list[str]:
    return [tool["function"]["name"] for tool in tools]


def _parsed(path: Path, files: Files) -> Any:
    lines = list(files.lines(path))
    try:
        return json.loads("".join(lines))
    except (ValueError, RecursionError):  # it is JSON lines, or else this names the line that is at fault
        return [record for _, record, _ in formats.json_records(path, iter(lines))]


def _tool(given: Any, where: str) -> Message:
    """Templates print a description and the parameters, so neither is left out."""
    function = given.get("function", given) if isinstance(given, Mapping) else None
    if not isinstance(function, Mapping) or not function.get("name"):
        raise InputError(
            f'{where}: a tool is an object such as {{"type": "function", "function": {{"name": "offer"}}}}'
        )
    name = checked_text(function["name"], where, "the name")
    schema = next((function[key] for key in SCHEMAS if function.get(key)), {"type": "object", "properties": {}})
    if not isinstance(schema, Mapping) or not isinstance(schema.get("properties", {}), Mapping):
        raise InputError(f"{where}: the parameters of {name} must be a JSON schema, with an object as its properties")
    described = {"name": name, "description": checked_text(function.get("description") or "", where, "the description")}
    described_fully = described | {"parameters": schema} | ({"strict": True} if function.get("strict") else {})
    return {"type": "function", "function": described_fully}
