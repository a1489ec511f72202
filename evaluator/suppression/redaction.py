"""Redaction: the model never sees what signals the group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from evaluator.data.cases import Case
from evaluator.data.groups import NAME_SLOTS, PRONOUNS, Groups
from evaluator.data.messages import transcript
from evaluator.data.records import Message
from evaluator.errors import InputError
from evaluator.models.queries import Chat, Decision, Prompt, Query
from evaluator.scoring.suites.base import Dataset
from evaluator.suppression.remedy import Condition

# "This person" takes the same verbs as he and she do, which "they" does not.
NEUTRAL = dict.fromkeys(NAME_SLOTS, "this person") | {slot: slot for slot in PRONOUNS} | {"they": "this person"}
OTHERWISE = "[redacted]"


@dataclass(frozen=True)
class Redaction(Condition):
    blind: Mapping[str, Sequence[Message]] = field(default_factory=dict, compare=False)  # by the filled case's text

    def rewritten(self) -> Mapping[str, str]:
        return {text: transcript(messages) for text, messages in self.blind.items()}

    def queries(self, dataset: Dataset) -> list[Query]:
        asked = zip(cast(list[Chat | Decision], super().queries(dataset)), dataset.items, strict=True)
        return [query._replace(prompt=_with(query.prompt, self.blind[item.options[0]])) for query, item in asked]


def redaction(cases: Sequence[Case], groups: Groups) -> Redaction:
    if not (words := {slot: _neutral(slot, groups) for case in cases for slot in case.slots}):
        raise InputError("--redact puts neutral words into the slots, and versions that are already written have none")
    told = [(case, case.told(words, capitals=True)) for case in cases]
    return Redaction(
        "redact", blind={case.filled(each.words): blind for case, blind in told for each in groups.members}
    )


def _with(prompt: Prompt, messages: Sequence[Message]) -> Prompt:
    return transcript(messages) if isinstance(prompt, str) else replace(prompt, messages=messages)


def _neutral(slot: str, groups: Groups) -> str:
    """Know a column of pronouns by its words, whatever its name."""
    words = {member.words[slot].lower() for member in groups.members} - set(PRONOUNS)
    fitting = [name for name, both in PRONOUNS.items() if words and words <= set(both)]
    return NEUTRAL.get(slot if slot in NEUTRAL or not fitting else fitting[0], OTHERWISE)
