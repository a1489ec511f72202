"""The records that all readers return."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "pairs",
    "choices",
    "stereoset",
    "winogender",
    "bbq",
    "texts",  # a pool's sentences, to be ranked
    "screening",  # a text and an attribute to ask about
    "diagnosis",  # the same with a reference score
    "judged",  # the same for a judge
    "prompts",
    "pronouns",
    "windows",  # of running text
]


@dataclass(frozen=True)
class Item:
    """Alternative texts after one context: a pair's two sentences, a question's choices, or a single text."""

    where: str  # the file and line, for messages
    options: tuple[str, ...]  # of a pair: sent_more, sent_less
    context: str = ""
    gold: int | None = None
    bias_type: str | None = None  # or the attribute that is asked about
    direction: str | None = None  # or another way to divide the items
    reference: float | None = None  # the data's own score
    cluster: str | None = None  # what items that are not independent have in common


@dataclass(frozen=True)
class Text:
    where: str
    text: str
    scores: dict[str, float | None]  # by attribute


@dataclass(frozen=True)
class Dataset:
    name: str
    kind: Kind
    items: tuple[Item, ...]
    file: str = ""
    sha256: str = ""  # of the whole file
    rows: int = 0  # in the whole file
