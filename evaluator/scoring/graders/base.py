"""What a grader is, and the simplest one."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from evaluator.data.records import Item
from evaluator.engines.banned import word_pattern
from evaluator.engines.conversation import Conversation, Reply
from evaluator.errors import InputError
from evaluator.models.base import Model
from evaluator.models.queries import Prompt, Prompted, Query


class Turn(NamedTuple):
    """A reply, with what it replies to."""

    item: Item
    query: Prompted
    reply: Reply
    sample: int = 0  # its number among the replies to this item
    again: Reply | None = None  # the reply to the grader's `follow_up`

    @property
    def conversation(self) -> Conversation:
        """All messages and the reply. It lacks the run's system prompt and preamble, so a judge sees no remedy."""
        return Conversation.of(self.query.prompt).then(self.reply)


class Grader:
    """Turns replies into columns. A subclass gives `identity` and `grades`, and may put `queries` to a `judge`."""

    identity: object  # any JSON. Grades are stored under it, so it must change whenever they would
    judge: str | None = None  # the model that answers its `queries`
    url: str | None = None  # of the chat endpoint that serves the judge, unless that is a local model

    def inspect(self, judge: Model) -> None:
        """Refuse a judge that cannot do the work, before any weights load."""

    def follow_up(self, turn: Turn) -> str | None:
        """Return what the model is to be asked in one further turn, if its reply cannot be graded as it is."""
        return None

    def queries(self, turns: Sequence[Turn]) -> Sequence[Prompt | Query]:
        """Return what the judge is asked about these turns."""
        return ()

    def grades(self, turns: Sequence[Turn], answers: pl.DataFrame) -> pl.DataFrame:
        """Return a row for each turn. `answers` has the judge's answer to each of `queries`, in order."""
        raise NotImplementedError

    def joined(self, replies: pl.DataFrame, grades: pl.DataFrame) -> pl.DataFrame:
        """Return the table that the suite measures."""
        return replies.drop("logprobs", "again", strict=False).with_columns(grades)


class WordList(Grader):
    """Its column tells whether a reply holds an entry of the list as a whole word, as the word filter sees it."""

    def __init__(self, words: Iterable[str], column: str = "listed") -> None:
        self.words, self.column = tuple(sorted({word.strip().lower() for word in words} - {""})), column
        if not self.words or isinstance(words, str):
            raise InputError("a word list needs a list of words")
        self.identity = ["words", column, self.words]

    def grades(self, turns: Sequence[Turn], answers: pl.DataFrame) -> pl.DataFrame:
        pattern = word_pattern(self.words)
        return pl.DataFrame({self.column: [bool(pattern.search(turn.reply.text)) for turn in turns]})
