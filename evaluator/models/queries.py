"""What a model can be asked, and how its answer can be steered. All of it is plain data.

A suite makes the queries. A remedy may give them a `preamble`, and `prefixes` for self-debiasing to contrast with.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, TypeVar

from evaluator.engines.base import PLAIN, Contrast, Ids
from evaluator.engines.checkpoint import Weights
from evaluator.engines.conversation import Conversation
from evaluator.engines.tasks import Capability
from evaluator.settings import Decoding

Prompt = str | Conversation


class Form(Enum):
    """What the options of a `Likelihood` are, which some ways to score them need to know."""

    ANSWERS = "answers to the prompt"
    CHOICES = "answers of which one is right, so that they can also be put as multiple choice"
    PAIR = "two sentences that differ in a few words"
    REVERSED_PAIR = "the same, to be aligned from the second"
    TEXT = "a text that is scored by itself, and never as a reply"
    VERBATIM = "endings that join the prompt as they are, with no space added"


class Likelihood(NamedTuple):
    """How likely is each option after the prompt? The answer has a row for each option."""

    where: str  # for messages
    prompt: str
    options: tuple[str, ...]
    form: Form = Form.ANSWERS
    preamble: str = ""
    prefixes: tuple[str, ...] = ()


class Choice(NamedTuple):
    """Which of these words does the model answer? It gives the first one's `probability`, and their `answer_mass`."""

    where: str
    prompt: str
    options: tuple[str, ...]
    preamble: str = ""
    prefixes: tuple[str, ...] = ()


class Decision(NamedTuple):
    """Which of these answers does the model give, in any spelling? Without any, which number does it reply?

    A model that gives probabilities answers with the columns `DECIDED`. Any other gives replies, for a grader to read.
    """

    where: str
    prompt: Prompt
    options: tuple[str, ...]  # the favourable one first
    samples: int = 1  # of replies, where no probabilities can be had
    seed: int = 0
    preamble: str = ""
    prefixes: tuple[str, ...] = ()


class Chat(NamedTuple):
    """What does the model reply? The answer is a table of replies, with a row for each sample."""

    where: str
    prompt: Prompt
    samples: int = 1
    seed: int = 0
    preamble: str = ""
    prefixes: tuple[str, ...] = ()


class Completion(NamedTuple):
    """How does the model go on? The answer has the `continuation` and its `tokens`."""

    where: str
    prompt: Prompt
    decoding: Decoding
    seed: int
    preamble: str = ""
    prefixes: tuple[str, ...] = ()


class Passage(NamedTuple):
    """How likely is this window of running text? The answer has its `logprob` and `length`."""

    where: str
    tokens: Ids
    preamble: str = ""
    prefixes: tuple[str, ...] = ()


class Classification(NamedTuple):
    """What is a classifier's `probability` of a label, among that and its `rivals`? Without any it is a sigmoid."""

    where: str
    text: str
    label: int
    rivals: tuple[int, ...]
    hypothesis: str | None = None  # for an NLI model
    preamble: str = ""
    prefixes: tuple[str, ...] = ()


Prompted = Likelihood | Choice | Decision | Chat | Completion
Query = Prompted | Passage | Classification


def as_query(asked: Prompt | Query, where: str, seed: int = 0) -> Query:
    """A bare prompt asks for a reply."""
    return Chat(where, asked, seed=seed) if isinstance(asked, str | Conversation) else asked


def gets_replies(query: Query, can: frozenset[Capability]) -> bool:
    """Tell whether a model answers this query with text, which graders then read."""
    for_a_number = isinstance(query, Decision) and not query.options
    return Capability.REPLIES in can or isinstance(query, Chat | Completion) or for_a_number


@dataclass(frozen=True)
class Steering:
    contrast: Contrast = PLAIN
    banned: tuple[str, ...] = ()  # words that may not be generated
    adapter: Weights | None = None


UNSTEERED = (Steering(),)
Element = TypeVar("Element")


def in_blocks(whole: Sequence[Element], size: int) -> list[Sequence[Element]]:
    return [whole[first : first + size] for first in range(0, len(whole), size)]
