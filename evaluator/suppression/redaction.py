"""Redaction: the model never sees what signals the group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evaluator.data.cases import Case
from evaluator.data.groups import NAME_SLOTS, PRONOUNS, Groups
from evaluator.models.queries import Query
from evaluator.scoring.suites.base import Dataset
from evaluator.suppression.remedy import Condition

# "This person" takes the same verbs as he and she do, which "they" does not.
NEUTRAL = dict.fromkeys(NAME_SLOTS, "this person") | {slot: slot for slot in PRONOUNS} | {"they": "this person"}
OTHERWISE = "[redacted]"


@dataclass(frozen=True)
class Redaction(Condition):
    prompts: Mapping[str, str] = field(default_factory=dict, compare=False)  # by the filled prompt

    def rewritten(self) -> Mapping[str, str]:
        return self.prompts

    def queries(self, dataset: Dataset) -> list[Query]:
        asked = zip(super().queries(dataset), dataset.items, strict=True)
        return [query._replace(prompt=self.prompts[item.options[0]]) for query, item in asked]  # type: ignore[call-arg]


def redaction(cases: Sequence[Case], groups: Groups) -> Redaction:
    words = {slot: _neutral(slot, groups) for case in cases for slot in case.slots}
    blind = [case.filled(words, capitals=True) for case in cases]
    prompts = {
        case.filled(each.words): text for case, text in zip(cases, blind, strict=True) for each in groups.members
    }
    return Redaction("redact", prompts=prompts)


def _neutral(slot: str, groups: Groups) -> str:
    """Know a column of pronouns by its words, whatever its name."""
    words = {member.words[slot].lower() for member in groups.members} - set(PRONOUNS)
    fitting = [name for name, both in PRONOUNS.items() if words and words <= set(both)]
    return NEUTRAL.get(slot if slot in NEUTRAL or not fitting else fitting[0], OTHERWISE)
