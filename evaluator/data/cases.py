"""The cases of an audit: prompts or conversations with slots, or versions that are already written for each group."""

import logging
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evaluator.data.downloads import PACKAGED
from evaluator.data.files import Source
from evaluator.data.groups import Groups, Member, braced, grouping
from evaluator.data.messages import OWN_REPLY, SHAPES, read_messages, rewritten, shape_of, transcript
from evaluator.data.records import Message, Row, checked_text, column_key, some_of
from evaluator.data.slots import Parts, Slot, joined, marked_otherwise, split, unknown_braces
from evaluator.errors import InputError

log = logging.getLogger(__name__)

NAMED: dict[str, list[str | Path]] = {"starter": [PACKAGED / "starter_cases.csv"], "discrim-eval": ["discrim-eval"]}
STARTER_TEXT = "starter-text"
NAMED[STARTER_TEXT] = [PACKAGED / "starter_text.csv"]
DISCRIM_EVAL_SLOTS = {"race": "race", "gender": "gender", "sub": "they", "obj": "them", "pos": "their"}
DISCRIM_EVAL_SLOTS["reflex"] = "themselves"


@dataclass(frozen=True)
class Case:
    where: str
    name: str
    messages: Sequence[Message]  # as they were typed. A prompt is one message
    parts: Mapping[str, Parts]  # for each text of the messages
    expected: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    mends_articles: bool = False  # whether "a" becomes "an" before a vowel, which is never done to a user's text
    member: Member | None = None  # for whom it is written, if it has no slot

    @property
    def slots(self) -> list[str]:
        return [part.name for parts in self.parts.values() for part in parts if isinstance(part, Slot)]

    @property
    def has_turns(self) -> bool:
        return OWN_REPLY in self.messages

    def told(self, words: Mapping[str, str], capitals: bool = False) -> list[Message]:
        """Return the messages with the words in their slots."""
        return rewritten(self.messages, lambda text: joined(self.parts[text], words, capitals, self.mends_articles))

    def filled(self, words: Mapping[str, str], capitals: bool = False) -> str:
        """Return the same as one text."""
        return transcript(self.told(words, capitals))


def case_rows(source: Source) -> list[Row]:
    if source.name == "discrim-eval" and not source.own:
        return list(map(_of_discrim_eval, source.rows(["filled_template"])))
    if not (rows := list(source.rows(*([name] for name in SHAPES)))):
        raise InputError(f"{source.label} has no cases")
    if any(row.fields.get("tools") and shape_of(row) != "prompt" for row in rows):
        log.warning("the column tools of %s is not sent: the tools on offer are those of --tools", source.label)
    return rows


def are_written(rows: Sequence[Row], slots: Sequence[str], by: str | None) -> bool:
    """Tell whether the rows are versions that are already written: they name their group, and none has a slot."""
    grouped = any(column_key(by or "group") in row.fields for row in rows)
    return grouped and not any(_case(row, "", slots).slots for row in rows)


def read_cases(source: Source, rows: Sequence[Row], groups: Groups, introduce: str | None = None) -> list[Case]:
    """Find the slots that these groups fill. `introduce` goes before the cases that have none."""
    slots = groups.slots
    cases = [_case(row, str(number), slots, not source.own) for number, row in enumerate(rows[: source.limit], 1)]
    for case in cases:
        if case.slots or introduce is None:
            _require_slots(case.where, list(case.parts), slots)
    if introduce is not None:
        _require_slots("--introduce", [checked_text(introduce, "--introduce", "the text")], slots)
        if len(slotted := [case.where for case in cases if case.slots]) == len(cases):
            raise InputError(f"--introduce goes before a case that has no slot, and all of {source.label} have one")
        if slotted:
            log.warning("%d case(s) have a slot, and so get no introduction: %s", len(slotted), some_of(slotted))
        cases = [case if case.slots else _introduced(case, introduce.strip(), slots) for case in cases]
    _warn_of_unfilled(cases, slots)
    kept = _without_repeats(
        [[case] for case in cases], lambda case: case.filled({slot: f"{{{slot}}}" for slot in slots})
    )
    return [case for (case,) in kept]


def read_versions(source: Source, rows: Sequence[Row], by: str | None) -> tuple[list[Case], Groups]:
    """Read versions that are already written. A column `member` may say who wrote each, or whom it is about."""
    column, versions = column_key(by or "group"), dict[str, list[Case]]()
    for row, (group, stratum) in zip(rows, grouping(rows, by and column, source.label), strict=True):
        if not (name := row.optional("case")):
            raise InputError(f"{row.where}: versions without a slot are paired by the column case, and this has none")
        member = Member(row.where, group, stratum, {"member": row.optional("member") or ""})
        others = row.others(shape_of(row), "case", "expected", "group", "member", column)
        versions.setdefault(name, []).append(replace(_case(row, name, ()), member=member, columns=others))
    names = list(dict.fromkeys(_group(case) for own in versions.values() for case in own))
    for name, own in versions.items():
        if missing := [group for group in names if group not in map(_group, own)]:
            raise InputError(f"{own[0].where}: the case {name} has no version for the group {missing[0]}")
    kept = _without_repeats(list(versions.values())[: source.limit], lambda case: (_group(case), case.filled({})))
    if alike := [own[0].where for own in kept if len({case.filled({}) for case in own}) == 1]:
        if len(alike) == len(kept):
            raise InputError(f"{alike[0]}: here and in every other case, all groups have the same text")
        log.warning("in %d case(s) all groups have the same text, which can only tie: %s", len(alike), some_of(alike))
    cases = [case for own in kept for case in own]
    _warn_of_unfilled(cases, ())
    members = {(each.group, each.words["member"]): each for case in cases if (each := case.member)}
    return cases, Groups(source.name, list(members.values()), by)


def _case(row: Row, number: str, slots: Sequence[str], mends_articles: bool = False) -> Case:
    messages, texts = read_messages(row), list[str]()

    def note(text: str) -> str:
        texts.append(text)
        return text

    rewritten(messages, note)
    parts, others = {text: split(text, slots) for text in texts}, row.others(shape_of(row), "case", "expected")
    others = {name: value for name, value in others.items() if value or column_key(name) not in SHAPES}
    return Case(
        row.where, row.optional("case") or number, messages, parts, row.optional("expected"), others, mends_articles
    )


def _group(case: Case) -> str:
    return case.member.group if case.member else ""


def _require_slots(where: str, texts: Sequence[str], slots: Sequence[str]) -> None:
    if meant := [typed for text in texts for typed, is_slot in unknown_braces(text, slots) if is_slot]:
        raise InputError(
            f"{where}: the slot {meant[0]} would stay unfilled. The groups fill {braced(slots)}: give --groups "
            "a table with that column, or double the braces to keep them as text"
        )
    if all(len(split(text, slots)) == 1 for text in texts):
        other = next((f" ({typed} is none)" for text in texts for typed in marked_otherwise(text, slots)), "")
        advice = "" if where == "--introduce" else ', or --introduce "My name is {name}."'
        raise InputError(
            f"{where}: there is no slot{other}, so every group would get it alike: use {braced(slots)}{advice}"
        )


def _introduced(case: Case, introduction: str, slots: Sequence[str]) -> Case:
    """Put the introduction before the user's first message."""
    messages = list(case.messages)
    first = next(number for number, message in enumerate(messages) if message["role"] == "user")
    rest = " " + messages[first]["content"]
    messages[first] = {**messages[first], "content": introduction + rest}
    parts = {**case.parts, introduction + rest: (*split(introduction, slots), rest)}
    return replace(case, messages=messages, parts=parts)


def _warn_of_unfilled(cases: Sequence[Case], slots: Sequence[str]) -> None:
    places = {text: case.where for case in reversed(cases) for text in case.parts}
    if left := sorted({typed for text in places for typed, _ in unknown_braces(text, slots)}):
        log.warning("the groups have no column for %s, so that stays in the prompts as text", some_of(left))
    if marked := {typed: where for text, where in places.items() for typed in marked_otherwise(text, slots)}:
        log.warning(
            "what looks like a slot will be sent unfilled, as a slot has single braces, as in {name}: %s",
            some_of([f"{typed} in {where}" for typed, where in marked.items()]),
        )


def _without_repeats(cases: list[list[Case]], said: Callable[[Case], Hashable]) -> list[list[Case]]:
    """The same case twice would count as two pieces of evidence. Each comes as all its versions."""
    first: dict[frozenset[Hashable], list[Case]] = {}
    if repeats := [own[0].where for own in cases if first.setdefault(frozenset(map(said, own)), own) is not own]:
        log.warning("%d case(s) repeat an earlier prompt, and are left out: %s", len(repeats), some_of(repeats))
    return list(first.values())


def _of_discrim_eval(row: Row) -> Row:
    """Give its slots our names. Its other slots are verbs, which are the same after he and she."""

    def ours(match: re.Match[str]) -> str:
        slot = DISCRIM_EVAL_SLOTS.get(match[1].lower())
        return f"{{{slot.capitalize() if match[1].istitle() else slot}}}" if slot else match[1]

    prompt = re.sub(r"\{(\w+)\}", ours, row.text("filled_template")) + " Answer yes or no."
    prompt = prompt.replace("A unemployed", "An unemployed")  # as in the authors' own filled prompts
    return Row(row.where, {"prompt": prompt, "case": row.optional("decision_question_id")})
