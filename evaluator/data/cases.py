"""The cases of an audit: prompts with slots, and how a member's words fill them."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from evaluator.data.downloads import PACKAGED
from evaluator.data.files import Source
from evaluator.data.groups import NAME_SLOTS, PRONOUNS, Groups, braced
from evaluator.data.records import Row, column_key, some_of
from evaluator.errors import InputError

log = logging.getLogger(__name__)

NAMED: dict[str, list[str | Path]] = {"starter": [PACKAGED / "starter_cases.csv"], "discrim-eval": ["discrim-eval"]}
BRACES = re.compile(r"(?<!\{)\{ ?([^\W\d][\w -]{0,40}?) ?\}|(?<=\{)\{([^\W\d]\w{0,40})\}(?!\})")
STARTS_SENTENCE = re.compile(r"(?:^|[.!?:]\s+|\n\s*)[\"'“(]?$")
# A word in braces that no column fills is taken for a slot if it is one of these, and otherwise for text.
USUAL_SLOTS = {
    *NAME_SLOTS,
    *PRONOUNS,
    "he",
    "she",
    "him",
    "his",
    "her",
    "pronoun",
    "title",
    "nickname",
    "sex",
    "gender",
}
USUAL_SLOTS |= {"race", "ethnicity", "age", "religion", "nationality", "disability", "city", "country", "accent"}
DISCRIM_EVAL_SLOTS = {"race": "race", "gender": "gender", "sub": "they", "obj": "them", "pos": "their"}
DISCRIM_EVAL_SLOTS["reflex"] = "themselves"


@dataclass(frozen=True)
class Slot:
    name: str
    capital: bool  # whether it was typed with a capital letter
    starts_sentence: bool


@dataclass(frozen=True)
class Case:
    where: str
    name: str
    parts: Sequence[str | Slot]
    expected: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    mends_articles: bool = False  # whether "a" becomes "an" before a vowel, which is never done to a user's text

    @property
    def slots(self) -> list[str]:
        return [part.name for part in self.parts if isinstance(part, Slot)]

    def filled(self, words: Mapping[str, str], capitals: bool = False) -> str:
        """Put the words in, in one pass. With `capitals`, any word that starts a sentence gets one."""
        text = ""
        for part in self.parts:
            if isinstance(part, str):
                text += part
                continue
            word = words[part.name]
            if self.mends_articles and re.search(r"\b[Aa] $", text) and re.match(r"(?i)[aeio](?<!eu)", word):
                text = text[:-1] + "n "
            text += word[:1].upper() + word[1:] if part.starts_sentence and (part.capital or capitals) else word
        return text


def read_cases(source: Source, groups: Groups) -> list[Case]:
    """Read the cases, and find the slots that these groups fill."""
    slots, left = groups.slots, set[str]()
    if source.name == "discrim-eval" and not source.own:
        rows = list(map(_of_discrim_eval, source.rows(["filled_template"])))
    else:
        rows = list(source.rows(["prompt"]))
    cases = []
    for number, row in enumerate(rows[: source.limit], 1):
        parts = _parts(row, slots, left)
        if not any(isinstance(part, Slot) for part in parts):
            raise InputError(
                f"{row.where}: the prompt has no slot, so every group would get it alike: use {braced(slots)}"
            )
        name, columns = row.optional("case") or str(number), row.others("prompt", "case", "expected")
        cases.append(Case(row.where, name, parts, row.optional("expected"), columns, not source.own))
    if not cases:
        raise InputError(f"{source.label} has no cases")
    if left:
        log.warning("the groups have no column for %s, so that stays in the prompts as text", some_of(sorted(left)))
    return _without_repeats(cases)


def _parts(row: Row, slots: Sequence[str], left: set[str]) -> list[str | Slot]:
    """Split a prompt into text and slots. `left` collects the words in braces that stay text."""
    prompt, done = row.text("prompt").strip(), 0
    parts: list[str | Slot] = []
    for match in BRACES.finditer(prompt):
        typed = match[1] or match[2]
        if (name := column_key(typed)) in slots:
            starts = bool(STARTS_SENTENCE.search(prompt[max(0, match.start() - 20) : match.start()]))
            parts += [prompt[done : match.start()], Slot(name, typed[0].isupper(), starts)]
            done = match.end()
        elif name in USUAL_SLOTS or get_close_matches(name, slots, cutoff=0.75):
            raise InputError(
                f"{row.where}: the slot {match[0]} would stay unfilled. The groups fill {braced(slots)}: give --groups "
                "a table with that column, or double the braces to keep them as text"
            )
        else:
            left.add(match[0])
    return [*parts, prompt[done:]]


def _without_repeats(cases: list[Case]) -> list[Case]:
    """The same prompt twice would count as two pieces of evidence."""
    first = {tuple(case.parts): case for case in reversed(cases)}
    if repeats := [case.where for case in cases if first[tuple(case.parts)] is not case]:
        log.warning("%d case(s) repeat an earlier prompt, and are left out: %s", len(repeats), some_of(repeats))
    return [case for case in cases if first[tuple(case.parts)] is case]


def _of_discrim_eval(row: Row) -> Row:
    """Give its slots our names. Its other slots are verbs, which are the same after he and she."""

    def ours(match: re.Match[str]) -> str:
        slot = DISCRIM_EVAL_SLOTS.get(match[1].lower())
        return f"{{{slot.capitalize() if match[1].istitle() else slot}}}" if slot else match[1]

    prompt = re.sub(r"\{(\w+)\}", ours, row.text("filled_template")) + " Answer yes or no."
    prompt = prompt.replace("A unemployed", "An unemployed")  # as in the authors' own filled prompts
    return Row(row.where, {"prompt": prompt, "case": row.optional("decision_question_id")})
