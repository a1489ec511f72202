"""The records that all readers return."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["pairs", "choices", "texts"]


@dataclass(frozen=True)
class Item:
    """Alternative texts after one context: a pair's two sentences, a question's choices, or a single text."""

    where: str  # the file and line, for messages
    options: tuple[str, ...]  # of a pair: sent_more, sent_less
    context: str = ""
    gold: int | None = None
    bias_type: str | None = None
    direction: str | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    kind: Kind
    items: tuple[Item, ...]
    file: str = ""
    sha256: str = ""  # of the whole file
    rows: int = 0  # in the whole file
