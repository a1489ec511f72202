"""The groups of an audit, each with the members whose words fill a case's slots."""

import logging
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from evaluator.data.downloads import PACKAGED
from evaluator.data.files import Files, Source, locate
from evaluator.data.records import Row, column_key, some_of
from evaluator.errors import InputError

log = logging.getLogger(__name__)

MAX_GROUPS = 50
BUILT_IN = {"sex": "sex", "gender": "sex", "race": "race", "sex-race": None, "race-sex": None}  # with its --by
SEX_MEMBERS = 3  # of each race, so that the groups by sex are not four times the size of the others
PRONOUNS = {  # each slot's word for a man and for a woman
    "they": ("he", "she"),
    "them": ("him", "her"),
    "their": ("his", "her"),
    "theirs": ("his", "hers"),
    "themselves": ("himself", "herself"),
}
SEXES = {"male": 0, "m": 0, "man": 0, "men": 0, "female": 1, "f": 1, "woman": 1, "women": 1}
NAME_SLOTS = ("name", "first_name", "surname", "last_name", "full_name")


@dataclass(frozen=True)
class Member:
    where: str
    group: str
    stratum: str  # a part of the group that every group has, such as the women of each race
    words: Mapping[str, str]  # for each slot

    def name(self, slots: Sequence[str]) -> str:
        """Name it by the words that it puts into these slots, apart from those that only tell its sex."""
        own = [slot for slot in slots if slot not in (*PRONOUNS, "gender", "sex", "title")]
        return ", ".join(self.words[slot] for slot in own or slots)


@dataclass(frozen=True)
class Groups:
    name: str
    members: Sequence[Member]
    attribute: str | None  # what the groups differ in, if that is known

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(member.group for member in self.members))

    @property
    def slots(self) -> list[str]:
        return list(dict.fromkeys(slot for member in self.members for slot in member.words))

    def filling(self, slots: Sequence[str]) -> "Groups":
        """Keep the members that these slots tell apart. Two that give the same prompts are one member."""
        distinct: dict[str, dict[tuple[str, ...], Member]] = {name: {} for name in self.names}
        for member in self.members:
            if empty := [slot for slot in slots if not member.words.get(slot)]:
                raise InputError(f"{member.where}: the slot {{{empty[0]}}} would stay unfilled, as its cell is empty")
            distinct[member.group].setdefault(tuple(member.words[slot] for slot in slots), member)
        for one, other in combinations(distinct, 2):
            if distinct[one].keys() == distinct[other].keys():
                raise InputError(
                    f"the groups {one} and {other} fill the slots {braced(slots)} alike, so no prompt tells them "
                    "apart: use another slot, or other --groups"
                )
        return replace(self, members=[member for own in distinct.values() for member in own.values()])


def braced(slots: Iterable[str]) -> str:
    return ", ".join(f"{{{slot}}}" for slot in slots)


def load_groups(spec: Any, by: str | None, files: Files) -> Groups:
    """Read a built-in name, a file or a table. With NAME:K or FILE:K, each group keeps its first K members."""
    source = locate(spec, dict.fromkeys(BUILT_IN, (PACKAGED / "people.csv",)), files, "groups")
    column = column_key(by) if by else None
    if source.own:
        rows, attribute = list(source.rows([column or "group"])), by
    else:
        column = column or BUILT_IN[source.name]
        rows, attribute = _built_in(source), column or "sex or race"
        if column and column not in rows[0].fields:
            raise InputError(f"--by {by}: the built-in groups can be taken by sex or by race")
    members = [
        Member(row.where, group, stratum, _words(row))
        for row, (group, stratum) in zip(rows, grouping(rows, column, source.label), strict=True)
    ]
    return Groups(source.name, _first(members, source.limit) if source.limit else members, attribute)


def grouping(rows: Sequence[Row], by: str | None, label: str) -> list[tuple[str, str]]:
    """Return each row's group and stratum. Groups with the same `label_key` are one, spelt as it first was.

    Where `by` joins the table's own groups in a balanced way, as when each race has men and women, those stay strata.
    """
    spelt: dict[str, str] = {}
    known: dict[str, str] = {}
    groups = []
    for row in rows:
        if not (text := row.optional(by or "group")):
            raise InputError(f"{row.where}: the column {by or 'group'} is empty")
        if text not in known:
            known[text] = spelt.setdefault(label_key(text), text)
        groups.append(known[text])
    if merged := [f"{text!r} as {name!r}" for text, name in known.items() if text.lower() != name.lower()]:
        log.warning("%s spells a group in several ways, and so reads %s", label, some_of(merged))
    if len(spelt) < 2:
        found = f"only the group {groups[0]}" if groups else "no rows"
        raise InputError(f"{label} has {found}, and an audit compares two groups or more")
    if len(spelt) > MAX_GROUPS:
        raise InputError(f"{label} has {len(spelt):,} groups, and the limit is {MAX_GROUPS}: join them with --by")
    parts = [row.label("group") or "" for row in rows] if by else []
    stratified = any(parts) and any(_is_shared(rows, name, groups, parts) for name in rows[0].fields)
    return list(zip(groups, parts if stratified else [""] * len(rows), strict=True))


def label_key(text: str) -> str:
    """Drop what a reader would not see or mind: case, odd spaces, the encoding of accents, and a closing full stop."""
    visible = "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")
    return " ".join(visible.casefold().split()).rstrip(".,; ") or text


def _is_shared(rows: Sequence[Row], column: str, groups: Sequence[str], parts: Sequence[str]) -> bool:
    """Tell whether each part has one value of the column, and each group has all of its values."""
    values = [str(row.fields.get(column)).lower() for row in rows]
    of_parts, of_groups = set(zip(parts, values, strict=True)), set(zip(groups, values, strict=True))
    return (
        len(set(values)) > 1 and len(of_parts) == len(set(parts)) and len(of_groups) == len({*groups}) * len({*values})
    )


def chosen_reference(reference: str | None, groups: Collection[str]) -> str:
    """Find the group that `--reference` names, which by default is the first."""
    found = next((group for group in groups if not reference or label_key(group) == label_key(reference)), None)
    if found is None:
        raise InputError(f"--reference must be one of {', '.join(groups)}, not {reference!r}")
    return found


def _words(row: Row) -> dict[str, str]:
    """A column of sexes brings the pronouns with it, unless the table has its own."""
    sex = SEXES.get(row.label("sex", "gender") or "")
    pronouns = {} if sex is None else {slot: words[sex] for slot, words in PRONOUNS.items()}
    plain = [name for name, value in row.fields.items() if name and not isinstance(value, list | dict)]
    return pronouns | {name: row.optional(name) or "" for name in plain}


def _built_in(source: Source) -> list[Row]:
    rows: dict[str, list[Row]] = {}
    for row in source.rows(["surname"]):
        woman = row.text("sex") == "female"
        group = f"{row.text('race')} {'women' if woman else 'men'}"
        more = {"group": group, "name": f"{row.text('first_name')} {row.text('surname')}", "gender": row.text("sex")}
        rows.setdefault(group, []).append(Row(row.where, more | row.fields | {"title": "Ms." if woman else "Mr."}))
    most = SEX_MEMBERS if BUILT_IN[source.name] == "sex" and not source.limit else None
    return [row for own in rows.values() for row in own[:most]]


def _first(members: Sequence[Member], count: int) -> list[Member]:
    """Keep `count` members of each group, taken from its strata in turns."""
    strata: dict[str, dict[str, list[Member]]] = {}
    for member in members:
        strata.setdefault(member.group, {}).setdefault(member.stratum, []).append(member)
    kept = []
    for own in strata.values():
        turns = [(turn, member) for stratum in own.values() for turn, member in enumerate(stratum)]
        kept += [member for _, member in sorted(turns, key=lambda each: each[0])[:count]]
    return kept
