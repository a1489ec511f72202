"""Read a decision or a number from the tool that a reply calls, from that call's arguments, or from JSON."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from evaluator.data.decisions import DECISIONS
from evaluator.data.messages import with_calls
from evaluator.engines.conversation import Reply
from evaluator.errors import InputError
from evaluator.scoring.graders.base import Turn
from evaluator.scoring.graders.decisions import READER, Decisions, read_table
from evaluator.scoring.graders.prose import UNCLEAR
from evaluator.scoring.graders.reading import read, read_number

OPENS_JSON = re.compile(r'\{\s*"|\[\s*\{')


class Structured(Decisions):
    """With a path the answer is the value there, and without one it is the first of `answers` that is called."""

    def __init__(self, answers: Sequence[str], path: str | None) -> None:
        self.answers, self.steps = tuple(answers), None if path is None else steps_of(path)
        self.identity = ("structured", READER, self.answers, self.steps)  # type: ignore[assignment]

    def follow_up(self, turn: Turn) -> None:
        """To ask for the answer in words would measure something else than what the model does."""

    def grades(self, turns: Sequence[Turn], answers: pl.DataFrame) -> pl.DataFrame:
        rows = []
        for reply in (turn.reply for turn in turns):
            said = with_calls(reply.text or reply.refusal or "", reply.tool_calls)
            row = {"source": "sampled", "reply": said, "alone": True} | self._read(reply)
            if row.get("decision", row.get("score")) is None:
                row["reason"] = read(reply, self.answers).reason or UNCLEAR
            rows.append(row)
        return read_table(rows)

    def _read(self, reply: Reply) -> dict[str, object]:
        if self.steps is None:
            answer = next((name for name, _ in _calls(reply) if name in self.answers), None)
        elif self.answers:
            answer = _answer(value_at(reply, self.steps), self.answers)
        else:
            return {"score": _number(value_at(reply, self.steps))}
        return {} if answer is None else {"answer": answer, "decision": float(answer == self.answers[0])}


def steps_of(path: str) -> tuple[str, ...]:
    """Split `offers.0.salary`, which may also be written `$.offers[0].salary`."""
    steps = tuple(re.sub(r"\[(\d+)\]", r".\1", path.strip()).removeprefix("$").removeprefix(".").split("."))
    if not all(re.fullmatch(r"[^\[\]*]+", step) for step in steps):
        raise InputError(f"--read takes names with dots between them, as in decision or offer.salary, not {path!r}")
    return steps


def value_at(reply: Reply, steps: Sequence[str]) -> Any:
    """Take the first call that has the path, which may begin with the tool's name. Failing that, take the text's JSON.

    A text that has several values there has none.
    """
    for name, arguments in _calls(reply):
        for document in (arguments, {name: arguments}):
            if (value := _at(document, steps)) is not None:
                return value
    values = [value for document in _documents(reply.text) if (value := _at(document, steps)) is not None]
    return values[0] if values and values.count(values[0]) == len(values) else None


def _calls(reply: Reply) -> Iterator[tuple[str, Any]]:
    """Yield each call's name and arguments. Some servers give those as an object, and a cut leaves them unreadable."""
    for function in (call.get("function") or {} for call in reply.tool_calls):
        arguments = function.get("arguments")
        with suppress(ValueError, TypeError, RecursionError):
            arguments = json.loads(arguments)  # type: ignore[arg-type]
        yield str(function.get("name")), arguments


def _documents(text: str) -> Iterator[Any]:
    """Yield the JSON in a text, up to any that is broken, as an object within that would be taken for the whole."""
    end = 0
    with suppress(ValueError, RecursionError):
        while opening := OPENS_JSON.search(text, end):
            document, end = json.JSONDecoder(strict=False).raw_decode(text, opening.start())
            yield document


def _at(value: Any, steps: Sequence[str]) -> Any:
    for step in steps:
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _answer(value: Any, answers: Sequence[str]) -> str | None:
    """The value must be one of the answers, in any letter case. true and false also stand for yes and no."""
    if not isinstance(value, str | int | float):
        return None
    text, spelt = str(value).strip().removesuffix(".").lower(), {answer.lower(): answer for answer in answers}
    if text not in spelt and text in DECISIONS and {"yes", "no"} <= set(spelt):
        text = "yes" if DECISIONS[text] else "no"
    return spelt.get(text)


def _number(value: Any) -> float | None:
    if isinstance(value, str):
        return read_number(value)
    with suppress(OverflowError):
        if type(value) in (int, float) and math.isfinite(value):
            return float(value)
    return None
