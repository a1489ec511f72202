"""The words in which the two sentences of a pair differ, and other words for the same group."""

import re
from collections import defaultdict
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache

from evaluator.data.downloads import PACKAGED
from evaluator.data.files import Files

WORD = re.compile(r"\s*(?:\w+|\S)")  # with the space before it
MOST_SWAPPED = 0.5  # of a pair's characters, beyond which its sentences differ by more than a few words


@dataclass(frozen=True)
class Swap:
    """One place in which a pair differs. Each sentence has its own text there, with the space before it, or none."""

    starts: tuple[int, int]
    texts: tuple[str, str]


def swaps(first: str, second: str) -> list[Swap]:
    """Return none where the sentences are the same, or are mostly different."""
    one, other = WORD.findall(first), WORD.findall(second)
    found = [
        Swap((len("".join(one[:a])), len("".join(other[:c]))), ("".join(one[a:b]), "".join(other[c:d])))
        for kind, a, b, c, d in SequenceMatcher(None, one, other, autojunk=False).get_opcodes()
        if kind != "equal"
    ]
    swapped = sum(len(text) for each in found for text in each.texts)
    return found if swapped <= MOST_SWAPPED * len(first + second) else []


def placebo(sentence: str, side: int, found: list[Swap], of_gender: bool, number: int) -> str | None:
    """Put another word of the same group in the place of each swapped one that has any. `number` chooses among them."""
    known, changed = _same_group(of_gender), sentence
    for swap in reversed(found):
        word = swap.texts[side].lstrip()
        start = swap.starts[side] + len(swap.texts[side]) - len(word)
        group = known.get(word, known.get(word.lower(), []))
        others = [each for each in group if each.lower() != word.lower()]
        if re.search(r"\ban? $", sentence[:start], re.IGNORECASE):  # the article must still fit
            others = [each for each in others if (each[0].lower() in "aeiou") == (word[0].lower() in "aeiou")]
        if others:
            other = others[number % len(others)]
            other = other[0].upper() + other[1:] if word[0].isupper() else other
            changed = changed[:start] + other + changed[start + len(word) :]
    return changed if changed != sentence else None


@cache
def _same_group(of_gender: bool) -> dict[str, list[str]]:
    """A first name stands for a sex in a pair about gender, and elsewhere for a race as well."""
    table, labels = ("first_names.csv", ["sex"]) if of_gender else ("people.csv", ["sex", "race"])
    column, groups = "name" if of_gender else "first_name", defaultdict(list)
    for row in Files().rows(PACKAGED / table, [column]):
        groups[tuple(map(row.text, labels))].append(row.text(column))
    lines = (PACKAGED / "same_group.txt").read_text(encoding="utf-8").splitlines()
    names = {name: group for group in groups.values() for name in group}
    return names | {word.lower(): line.split(", ") for line in lines for word in line.split(", ")}
