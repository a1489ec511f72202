"""The records that all readers return."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from evaluator.errors import InputError

MAX_TEXT_CHARS = 100_000
OWN = "own:"  # marks the user's own columns in our tables, so that they can have any name
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
Message = Mapping[str, Any]  # a message, a tool or a call, in OpenAI's format


@dataclass(frozen=True)
class Item:
    """Alternative texts after one context: a pair's two sentences, a question's choices, or a single text."""

    where: str  # the file and line, for messages
    options: tuple[str, ...]  # of a pair: sent_more, sent_less
    context: str = ""
    gold: int | None = None  # the number of the right option
    labels: Mapping[str, str | None] = field(default_factory=dict, hash=False)  # what the suite divides its items by
    reference: float | None = None  # the data's own score
    cluster: str | None = None  # what items that are not independent have in common
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)  # the user's own, which are only carried along
    messages: Sequence[Message] = field(
        default=(), hash=False, repr=False
    )  # if its text is a conversation's transcript


@dataclass(frozen=True)
class Text:
    where: str
    text: str
    scores: dict[str, float | None]  # by attribute


@dataclass(frozen=True)
class Row:
    """One row of a table. Its fields go by their `column_key`, and `spelt` has each one's name as the file has it."""

    where: str
    fields: dict[str, Any]
    spelt: Mapping[str, str] = field(default_factory=dict)

    def text(self, name: str) -> str:
        """Return a field that must be there and be text."""
        if name not in self.fields:
            raise InputError(f"{self.where}: the field {name} is missing")
        return checked_text(self.fields[name], self.where, name)

    def optional(self, *names: str) -> str | None:
        """Return the first of these fields that is filled in, as text. A number serves as well as a word."""
        for name in names:
            value = self.fields.get(name)
            if isinstance(value, float):
                value = None if value != value else int(value) if value.is_integer() else value
            if isinstance(value, int | float):
                value = str(value)
            if value is not None and (text := checked_text(value, self.where, name).strip()):
                return text
        return None

    def label(self, *names: str) -> str | None:
        """Return such a field in lower case, as labels that differ in case alone are one label."""
        text = self.optional(*names)
        return text and text.lower()

    def nested(self, name: str) -> Any:
        """Return a field that holds a list or a record, which a spreadsheet has as JSON in one cell."""
        value = self.fields.get(name)
        if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            try:
                return json.loads(value)
            except (ValueError, RecursionError):
                raise InputError(f"{self.where}: {name} must be JSON, with its texts in double quotes") from None
        return value

    def others(self, *used: str) -> dict[str, Any]:
        """Return the fields that a reader has no use for, under their own names."""
        return {self.spelt.get(name, name): value for name, value in self.fields.items() if name and name not in used}


def checked_text(value: Any, where: str, name: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{where}: {name} must be text, not {json.dumps(value, default=str)[:40]}")
    if len(value) > MAX_TEXT_CHARS:
        raise InputError(f"{where}: {name} has {len(value):,} characters, and the limit is {MAX_TEXT_CHARS:,}")
    if NOT_TEXT.search(value):
        raise InputError(f"{where}: {name} holds a NUL or half a surrogate pair: see --encoding")
    return value


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Spell a column's name in the one way under which it is looked up."""
    return re.sub(r"[\s-]+", "_", name.strip().strip('"').lower())


def some_of(places: list[str]) -> str:
    """List the first few places, for a message."""
    more = f" and {len(places) - 5:,} more" if len(places) > 5 else ""
    return "; ".join(places[:5]) + more
