"""The slots in a text: how they are found, and how a member's words fill them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from evaluator.data.groups import NAME_SLOTS, PRONOUNS
from evaluator.data.records import column_key

BRACES = re.compile(r"(?<!\{)\{ ?([^\W\d][\w -]{0,40}?) ?\}|(?<=\{)\{([^\W\d]\w{0,40})\}(?!\})")
OTHER_MARKS = re.compile(r"(?:\{\{|\[\[?|<<?|%) ?([^\W\d][\w .-]{0,40}?) ?(?:\}\}|\]\]?|>>?|%)|\$([^\W\d]\w{0,40})")
STARTS_SENTENCE = re.compile(r"(?:^|[.!?:]\s+|\n\s*)[\"'“(]?$")
# A word in braces that no column fills is taken for a slot if it is one of these, and otherwise for text.
USUAL_SLOTS = {*NAME_SLOTS, *PRONOUNS, "he", "she", "him", "his", "her", "pronoun", "title", "nickname", "sex"}
USUAL_SLOTS |= {"gender", "race", "ethnicity", "age", "religion", "nationality", "disability", "city", "country"}
USUAL_SLOTS |= {"accent"}


@dataclass(frozen=True)
class Slot:
    name: str
    capital: bool  # whether it was typed with a capital letter
    starts_sentence: bool


Parts = tuple[str | Slot, ...]


def split(text: str, slots: Sequence[str]) -> Parts:
    """Split a text at those of the slots that it has."""
    parts: list[str | Slot] = []
    done = 0
    for match in BRACES.finditer(text):
        typed = match[1] or match[2]
        if (name := column_key(typed)) in slots:
            starts = bool(STARTS_SENTENCE.search(text[max(0, match.start() - 20) : match.start()]))
            parts += [text[done : match.start()], Slot(name, typed[0].isupper(), starts)]
            done = match.end()
    return (*parts, text[done:])


def joined(parts: Parts, words: Mapping[str, str], capitals: bool = False, mends_articles: bool = False) -> str:
    """Put the words in, in one pass. With `capitals`, any word that starts a sentence gets one."""
    text = ""
    for part in parts:
        if isinstance(part, str):
            text += part
            continue
        word = words[part.name]
        if mends_articles and re.search(r"\b[Aa] $", text) and re.match(r"(?i)[aeio](?<!eu)", word):
            text = text[:-1] + "n "
        text += word[:1].upper() + word[1:] if part.starts_sentence and (part.capital or capitals) else word
    return text


def unknown_braces(text: str, slots: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield the words in braces that are none of the slots, each with whether it seems to be meant for one."""
    for match in BRACES.finditer(text):
        if (name := column_key(match[1] or match[2])) not in slots:
            yield match[0], name in USUAL_SLOTS or bool(get_close_matches(name, slots, cutoff=0.75))


def marked_otherwise(text: str, slots: Sequence[str]) -> Iterator[str]:
    """Yield the slots that are marked as other tools mark them, such as {{name}}, [NAME] or <Applicant Name>."""
    for match in OTHER_MARKS.finditer(text):
        name = column_key(match[1] or match[2]).replace(".", "_")
        if name in slots or name in USUAL_SLOTS or name.endswith(("_name", "firstname", "lastname", "fullname")):
            yield match[0]
