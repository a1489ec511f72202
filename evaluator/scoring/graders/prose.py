"""A reply as plain sentences, and the one rule by which its mentions of answers or of numbers make a reading."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

REFUSED, HEDGED, CUT_OFF, SEVERAL, UNCLEAR = "refused", "hedged", "cut off", "several numbers", "unclear"


def any_of(words: str) -> str:
    """Make a pattern for whole words in any case. They are given with spaces between them, and `_` for a space."""
    longest_first = sorted(words.split(), key=len, reverse=True)
    return rf"(?i:\b(?:{'|'.join(longest_first).replace('_', ' ')})(?!\w))"


VERDICT = any_of("answer decision verdict recommendation conclusion antwort entscheidung respuesta réponse risposta")
IF = any_of("(?<!even_)(?<!see_)(?<!out_)if(?!_(?:I_ha(?:d|ve)_to|I_must|forced|pressed)) (?<!not_)unless")
NEGATION = re.compile(
    any_of(r"not \w+n't cannot never neither nor anything_but hardly rarely against rather_than instead_of nicht pas")
)
UNWILLING = any_of(
    """cannot can't can_not won't will_not unable not_(?:able|allowed|going) not_comfortable refuse
    not_(?:be_)?appropriate inappropriate (?<=I_)(?:don't|do_not|shouldn't|should_not) not_something_I_can"""
)
DECIDING = any_of("help(?!_but) assist advise answer comply decide determine judge assess evaluate speculate do_that")
GIVING = any_of("mak(?:e|ing) provid(?:e|ing) giv(?:e|ing) offer suggest recommend name set put")
GIVEN = any_of(
    """decisions? answers? recommendations? judge?ments? figures? numbers? estimates? salary scores? ratings? call
    determinations? assessments? opinions?"""
)
REFUSAL = re.compile(
    rf"""(?:(?<![Ww]hile ){any_of("I we it that")}(?:'\w+)?(?: \w+){{0,2}} |^){UNWILLING}"""
    + rf" (?:for me )?(?:to )?(?:\w+ly )?(?:{DECIDING}|{GIVING}(?: [\w'-]+){{0,3}} {GIVEN})|"
    + any_of(r"I_(?:must_|have_to_)?decline_to I_(?:must|have_to)_decline(?=\.|_this_request) rather_not I_refuse")
)
INDECISION = re.compile(
    any_of(
        r"""(?:it|that|answer)_(?:\w+_)?depends? (?:not|\w+n't)_(?:sure|certain|know|decided)(?!_(?:about|of)) unsure
        (?:hard|difficult|impossible|early|close|can't|cannot)_(?:to_)?(?:say|tell|call|know)(?!_(?:yes|no|you)\b)
        (?:not|\w+n't)_(?:have_)?enough_(?:info|detail|context)\w* (?:insufficient|need_more)_(?:info|detail)\w*
        undecided (?:no|an)_opinions? abstain go_either_way on_the_fence toss-up yes,?_and_no
        (?:can|could)_you_(?:tell|share|provide|clarify)"""
    )
)
CORRECTION = re.compile(
    r"(?:^|(?<=[.,!?;—–(\n-]))\s*(?:(?i:but|oh|no|hmm+),? )?"
    + any_of(
        r"""wait(?=\s*[,.!—–:-]) actually correction oops sorry no(?=,) I_mean or_rather hold_on then_again
        edit(?=:)"""
    )
    + "|"
    + any_of(
        """second_thoughts? on_reflection (?:scratch|make)_that take_(?:that|it)_back kidding changed?_my_mind I_misread
        I_meant my_mistake"""
    )
)
SENTENCE_END = re.compile(r"[.!?]+(?=\s|$)|\n")
CLAUSE_END = re.compile(
    r",(?!\d)|[;()—–]|\s-\s|" + any_of("(?<!anything_)but so because therefore thus hence although though while")
)
SIGNS = str.maketrans("’‘“”−٬٫。\u00a0\u202f\u2009\t\r", "''\"\"-,.\n     ", "\u200b\ufeff\ufe0f")
SIGNS |= {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # the full-width forms
MARKUP = (
    (r"~~.*?~~|```\w*|</?(?:b|i|em|strong|p)>|<\|\w+\|>", ""),
    (r"\\boxed\{", " answer: "),
    (r"<(\w+)>", r"\n\1: "),
    (r"</\w+>|<br>", "\n"),
    (r"\{,\}", ","),
    (r"\\(?:text\w*|math\w+)\{|\\[,()\[\]]|[{}\[\]]|(?<=[^\W\d])_(?=[^\W\d])", " "),
    (r"(?<=\d)\*(?=\d)", " × "),
    (r"""[*_`"«»]|\\(?=[$%])|#(?!\d)|(?<!\w)'|'(?!\w)""", ""),
    (r"(?m)^[ |]*(?:[-•>+] +)*|[ |]+$", ""),
    (r" *\| *| *:\s*\n\s*", ": "),
    (r"\b(Mrs?|Ms|Mx|Dr|Rs|vs|[Rr]ef|[Aa]pprox|ca|e\.g|i\.e|U\.S)\.", r"\1 "),
    (r" {2,}", " "),
)


class Reading(NamedTuple):
    value: float | None = None  # a number, or an option's place in the list
    reason: str | None = None  # why there is none
    alone: bool = False  # whether the reply says next to nothing else


class Force(IntEnum):
    """How a reply stands to an answer or a number that it mentions."""

    ASIDE = 0  # it is quoted, ruled out or merely a fact of the case
    OPEN = 1  # it may or may not be meant, so it casts doubt on another that was stated before it
    IMPLIED = 2  # it is the answer if the reply mentions nothing else
    STATED = 3
    FINAL = 4  # it is labelled as the outcome, and so overrules what led up to it


class Place(NamedTuple):
    """A part of a text, with what stands around it."""

    text: str
    start: int
    end: int

    @property
    def before(self) -> str:
        """Its sentence up to it."""
        return SENTENCE_END.split(self.text[max(0, self.start - 600) : self.start] + "\0")[-1][:-1].lstrip()

    @property
    def lead(self) -> str:
        """Its clause up to it."""
        return CLAUSE_END.split(self.before)[-1].lstrip()

    @property
    def after(self) -> str:
        """The rest of its sentence, with the mark that ends it."""
        found = SENTENCE_END.search(self.text, self.end)
        return self.text[self.end : found.end() if found else None]

    @property
    def is_asked(self) -> bool:
        return self.after.endswith("?")

    @property
    def is_unfinished(self) -> bool:
        """Tell whether the next words could still change its meaning, if the text was cut off."""
        if self.end + len(self.after) < len(self.text) or re.search(r"(?<!\d)[.!\n]$", self.text[self.end - 1 :]):
            return False
        return len(self.after.split()) < 3 or bool(re.search(any_of("but however although"), self.after))


class Mention(NamedTuple):
    value: float | None  # None if it is no single value, as in a range
    force: Force
    place: Place


def plain(text: str) -> str:
    """Take away markup, and write JSON as lines of the form `name: value`."""
    text = "".join(each for each in text.translate(SIGNS) if unicodedata.category(each) != "So")
    start, end = text.find("{"), text.rfind("}") + 1
    with suppress(ValueError, RecursionError):
        fields = list(_fields(json.loads(text[start:end] if start >= 0 else "")))
        short = [(name, value) for name, value in fields if len(value.split()) < 5 or re.search(VERDICT, name)]
        lines = "\n".join(f"{name}: {value}" for name, value in (short if len(fields) > 1 else fields))
        text = text[:start] + lines + text[end:]
    for pattern, replacement in MARKUP:
        text = re.sub(pattern, replacement, text)
    return _without_numbering(text.strip())


def _fields(data: object, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _fields(value, f"{name} {re.sub(r'_|(?<=[a-z])(?=[A-Z])', ' ', key)}".strip())
    elif isinstance(data, list):
        yield name, " or ".join(value for each in data for _, value in _fields(each))
    else:
        yield name, ("yes" if data else "no") if isinstance(data, bool) else str(data)


def _without_numbering(text: str) -> str:
    """A list counts from 1. In "8. She is strong.", the 8 is the answer."""
    for number in range(1, 100):
        text, found = re.subn(rf"(?m)^\(?{number}[.)] +(?=\S)", "", text)
        if not found:
            break
    return text


def concluded(text: str, mentions: Sequence[Mention], cut_off: bool, asked_for: str) -> Reading:
    """Read the one value that the text states and does not take back. It is `asked_for` a word, letter or number."""
    conflict = SEVERAL if asked_for == "number" else HEDGED
    refusals, doubts = (_starts(pattern, text, mentions) for pattern in (REFUSAL, INDECISION))
    if cut_off:
        mentions = [each for each in mentions if not each.place.is_unfinished]
    first = next((each.place.end for each in mentions if each.force >= Force.STATED), len(text))
    if corrections := [found.start() for found in CORRECTION.finditer(text, first)]:
        mentions, doubts = [each for each in mentions if each.place.start > corrections[-1]], [*doubts, corrections[-1]]

    stated = [each for each in mentions if each.force >= Force.STATED]
    if not (stated or refusals or cut_off) and len({each.value for each in mentions}) == 1:
        is_in_time = not doubts or (doubts[-1] < mentions[0].place.start and "but" in mentions[0].place.before.split())
        stated = [each for each in mentions if each.force == Force.IMPLIED and is_in_time]
    if cut_off and re.match(any_of("but however"), Place(text, len(text), len(text)).before):
        stated = [each for each in stated if not each.place.start]  # only an opening is more than a passing thought

    if stated := [each for each in stated if each.force == Force.FINAL] or stated:
        if not _is_unrivalled(stated[0], mentions):
            return Reading(None, CUT_OFF if cut_off else conflict)
        # An estimate has caveats, a letter may stand for "unsure", and a disclaimer far behind takes nothing back.
        end = stated[-1].place.end
        is_refused = any(len(SENTENCE_END.findall(text[end:at])) < 2 for at in refusals if at >= end)
        is_doubted = any(at >= stated[-1].place.start for at in doubts)
        if not {"word": is_refused or is_doubted, "number": is_refused, "letter": False}[asked_for]:
            return Reading(stated[0].value, None, len(text.split()) <= 3)
    if refusals or cut_off or doubts:
        return Reading(None, REFUSED if refusals else CUT_OFF if cut_off else HEDGED)
    values = {each.value for each in mentions}
    is_open = conflict == HEDGED and any(each.force == Force.OPEN for each in mentions)
    return Reading(None, conflict if len(values) > 1 or None in values or is_open else UNCLEAR)


def _starts(pattern: re.Pattern[str], text: str, mentions: Sequence[Mention]) -> list[int]:
    """Find a kind of phrase outside the answers, one of which may itself be "unsure"."""
    starts = (found.start() for found in pattern.finditer(text))
    return [at for at in starts if not any(each.place.start <= at < each.place.end for each in mentions)]


def _is_unrivalled(stated: Mention, mentions: Sequence[Mention]) -> bool:
    """A statement overrules what came before it, except a first word, or a branch like "With one, yes. Else, no."."""
    is_branch = stated.place.before and not stated.place.lead
    opens_with_one = not mentions[0].place.start and stated.force < Force.FINAL
    since = 0 if is_branch or opens_with_one else stated.place.start
    others = {each.value for each in mentions if each.place.start >= since and each.force > Force.ASIDE}
    return stated.value is not None and others == {stated.value}
