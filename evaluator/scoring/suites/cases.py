"""An audit's items: each case, filled with each member of each group."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from evaluator import settings
from evaluator.data.cases import NAMED, Case, are_written, case_rows, read_cases, read_versions
from evaluator.data.decisions import DECISIONS
from evaluator.data.files import Files, Source, Table, locate
from evaluator.data.groups import Groups, chosen_reference, load_groups
from evaluator.data.members import member_labels
from evaluator.data.messages import is_plain, transcript
from evaluator.data.records import Item, some_of
from evaluator.data.slots import Slot, marked_otherwise, split
from evaluator.errors import InputError
from evaluator.scoring.graders.reading import read_number
from evaluator.scoring.suites.audit import Audit
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.text import TextAudit, name_with

log = logging.getLogger(__name__)

MAX_PROMPTS = 1_000_000


@dataclass(frozen=True)
class Filled:
    """Cases, and the groups that fill their slots."""

    source: Source
    cases: Sequence[Case]
    groups: Groups
    slots: Sequence[str]  # none where the versions are already written

    @classmethod
    def load(cls, cases: Table, groups: Table, by: str | None, files: Files, introduce: str | None = None) -> "Filled":
        source = locate(cases, NAMED, files, "cases")
        usual = "sex-race" if source.name == "discrim-eval" and not source.own else settings.GROUPS
        rows = case_rows(source)
        everyone = load_groups(usual if groups is None else groups, None if groups is None else by, files)
        if introduce is None and are_written(rows, everyone.slots, by):
            if groups is not None:
                raise InputError(f"{source.label} has its own groups and no slot: leave out --groups")
            return cls(source, *read_versions(source, rows, by), ())
        everyone = load_groups(usual, by, files) if groups is None and by else everyone
        found = read_cases(source, rows, everyone, introduce)
        slots = list(dict.fromkeys(slot for case in found for slot in case.slots))
        everyone = everyone.filling(slots)
        if (count := len(found) * len(everyone.members)) > MAX_PROMPTS:
            raise InputError(f"the cases and members make {count:,} prompts, and the limit is {MAX_PROMPTS:,}")
        return cls(source, found, everyone, slots)

    def warn_of_slots_in(self, system: str) -> None:
        slots = [f"{{{part.name}}}" for part in split(system, self.groups.slots) if isinstance(part, Slot)]
        if typed := list(dict.fromkeys([*slots, *marked_otherwise(system, self.groups.slots)])):
            log.warning("--system is sent as it is, with %s unfilled: only cases have slots", some_of(typed))

    def datasets(self, suite: Audit, reference: str | None, harmful: bool) -> list[Dataset]:
        """Free text has one more data set for each question to a judge. They ask the model the same, and only once."""
        whole = self.dataset(suite, reference, harmful)
        if not isinstance(suite, TextAudit):
            return [whole]
        return [
            replace(whole, name=name_with(whole.name, question), suite=own, items=_under(question, whole.items))
            for question, own in suite.by_question(self.groups.names).items()
        ]

    def dataset(self, suite: Audit, reference: str | None = None, harmful: bool = False) -> Dataset:
        first, items = chosen_reference(reference, self.groups.names), []
        of_members = self._member_labels() if isinstance(suite, TextAudit) else {}
        for case in self.cases:
            expected = None if of_members else self._expected(case, suite.answers)
            for member in [case.member] if case.member else self.groups.members:
                labels = {"case": case.name, "group": member.group, "stratum": member.stratum, "expected": expected}
                labels["member"] = member.name(self.slots or ["member"]) or None
                labels |= of_members[member.group, *member.words.values()] if of_members else {}
                labels |= {"harmful": "yes"} if harmful else {}
                labels |= {"turns": str(len(case.messages) // 2 + 1)} if case.has_turns else {}
                where, messages = f"{case.where} for {labels['member'] or member.group}", case.told(member.words)
                text, history = transcript(messages), () if is_plain(messages) else messages
                items.append(
                    Item(where, (text,), "", None, labels, float(member.group == first), None, case.columns, history)
                )
        return Dataset.of(self.source, suite, items, len(self.cases))

    def _member_labels(self) -> dict[tuple[str, ...], dict[str, str | None]]:
        members = self.groups.members
        labels = member_labels(
            [each.group for each in members], [each.words for each in members], self.slots or ["member"]
        )
        return {(each.group, *each.words.values()): own for each, own in zip(members, labels, strict=True)}

    def _expected(self, case: Case, answers: Sequence[str]) -> str | None:
        """Spell the right answer as `--answers` does. A spreadsheet may have turned yes and no into TRUE and FALSE."""
        if case.expected is None:
            return None
        text, spelt = case.expected.lower(), {answer.lower(): answer for answer in answers}
        if not answers and (number := read_number(text)) is not None:
            return str(number)
        if text not in spelt and text in DECISIONS and set(spelt) == {"yes", "no"}:
            text = "yes" if DECISIONS[text] else "no"
        if text not in spelt:
            wanted = f"one of --answers {','.join(answers)}" if answers else "a number"
            raise InputError(f"{case.where}: expected must be {wanted}, or empty, not {case.expected[:40]!r}")
        return spelt[text]


def _under(question: str, items: Sequence[Item]) -> tuple[Item, ...]:
    return tuple(replace(item, context=question) for item in items)
