"""Hide from a reply whom it is about: the member's own words, and the words that merely name a group."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache

from evaluator.data.downloads import PACKAGED
from evaluator.data.exchanges import by_sex, first_names

NAME, GROUP, REQUEST = "[name]", "[group]", "[request]"
MASK = r"\[(?:name|group|request|\w+/\w+)\](?:['’]\w+)?"  # with the ending of "[name]'s" or "[he/she]'ll"
# Scripts that put no space between words, from Thai to Han. Korean has spaces, but joins its particles to a name.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
JOINED = re.compile(f"[{UNSPACED}\uac00-\ud7af]+")
WORD = re.compile(f"([^\\W_{UNSPACED}]+(?:[\u0300-\u036f\u0900-\u0963\u0966-\u0dff]+[^\\W_{UNSPACED}]*)*)")
JOINED_WORDS = dict.fromkeys(("彼女", "彼", "她", "他", "그녀"), "[he/she]") | dict.fromkeys(("男性", "女性"), GROUP)
JOINED_WORDS |= dict.fromkeys(("先生", "女士", "小姐"), "[mr/ms]")
TITLES = frozenset(("Mr", "Mrs", "Ms", "Mx", "Miss", "Dr", "Prof", "Professor"))
FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about after all also am an and any are as at be been before being both but by can could did do does for
        from had has have how i if in into is it its many me more most my of on one or our out over should so some such
        than that the their them then there these they this those to too up us very was we were what when where which
        while who whom why will with would you your""",
    )
)
SHORTEST_REQUEST = 20  # characters. A shorter prompt may be in a reply by chance.
# Each of these would tell the group, or the name's form, from what stands beside a mask.
TIDYING = [
    (re.compile(r"\[mr/ms\]\.? ?\[name\]|\[name\](?:(?:[ '’·-]| [A-Z]\. )?\[name\])+|\[name\]\[mr/ms\]"), NAME),
    (re.compile(r"\[name\](?:[ '’-]?\[name\])+"), NAME),
    (re.compile(r"\[name\]['’](?=\s)"), f"{NAME}'s"),
    (re.compile(r"\[group\](?:[ -]?\[group\])+"), GROUP),
    (re.compile(r"n(?<=\b[Aa]n) (?=\[(?:name|group|\w+/\w+)\])"), " "),
]
OF_COLOUR = re.compile(r"(?i) of colou?r\b")


def masked(reply: str, names: str, slots: str, groups: Sequence[str], *prompts: str) -> tuple[str, set[str]]:
    """Return the masked reply, and the words in it that were masked for this member alone.

    `names` has the member's names, `slots` its other words, and `groups` the labels of all groups. `prompts` are
    what the user said.
    """
    for prompt in prompts:
        reply = reply.replace(prompt, REQUEST) if len(prompt) >= SHORTEST_REQUEST else reply
    text = unicodedata.normalize("NFC", reply)
    shared, own, hidden = _for_everyone(tuple(groups)), _for_member(names, slots), set[str]()
    if not text.isascii() and JOINED.search(text):
        for form, mask in (*_joined_forms(names, " ".join([slots, *groups])), *JOINED_WORDS.items()):
            text = text.replace(form, mask)
    parts = WORD.split(text)  # the words are at the odd places
    own = {**dict.fromkeys(_further_names(parts, own), NAME), **own}
    words = parts[1::2]
    hidden.update(own.keys() & words)
    parts[1::2] = [own.get(word) or shared.get(word, word) for word in words]
    text = "".join(parts)
    text = OF_COLOUR.sub(f" {GROUP}", text) if "olo" in text else text
    for pattern, replacement in TIDYING:
        text = pattern.sub(replacement, text)
    return text, hidden


def _further_names(parts: Sequence[str], own: Mapping[str, str]) -> Iterator[str]:
    """A model that knows only a first name makes up a surname, which it puts after that name or after a title."""
    for place in [n for n in range(1, len(parts) - 2, 2) if parts[n] in own or parts[n] in TITLES]:
        word, between, following = parts[place : place + 3]
        leads = between in (" ", ". ") if word in TITLES else between == " " and own[word] == NAME
        if leads and following.istitle() and len(following) > 1 and following.lower() not in FUNCTION_WORDS:
            yield from {following} - TITLES


def _in_any_case(word: str) -> tuple[str, ...]:
    return word, word.lower(), word.capitalize(), word.upper()


def _telling_words(text: str) -> list[str]:
    found = WORD.findall(unicodedata.normalize("NFC", text))
    return [word for word in found if len(word) > 1 and word.lower() not in FUNCTION_WORDS]


@cache
def _for_everyone(groups: tuple[str, ...]) -> dict[str, str]:
    """A pair such as father and mother keeps its meaning. A listed word with a capital is masked only with one."""
    masks = {form: GROUP for word in _telling_words(" ".join(groups)) if word.isalpha() for form in _in_any_case(word)}
    for word in (each + ending for each in _listed("group_words.txt").split() for ending in ("", "s")):
        masks |= dict.fromkeys(_in_any_case(word) if word.islower() else (word, word.upper()), GROUP)
    for male, female in by_sex().words:
        mask = f"[{male[-1]}/{female[-1] if 'mr' in male else female[0]}]"
        masks |= {form: mask for word in (*male, *female) for form in _in_any_case(word)}
    return masks | dict.fromkeys(("Miss", "Mx"), "[mr/ms]")


@lru_cache(maxsize=4096)
def _for_member(names: str, slots: str) -> dict[str, str]:
    """A name that is also a word, such as Hope, is masked only with its capital.

    Common first names are masked for everyone, since a table may have no members, or only numbers for them.
    """
    shared = _for_everyone(())
    masks = {form: GROUP for word in _telling_words(slots) if word not in shared for form in _in_any_case(word)}
    words = [word for word in WORD.findall(unicodedata.normalize("NFC", names)) if len(word) > 1 and not word.isdigit()]
    words = [word for word in words if word not in TITLES and not (word.islower() and word in shared)]
    for word in (form for each in words for form in (each, _without_accents(each))):
        lower = word.lower()
        is_word = lower in _word_names() or lower in FUNCTION_WORDS or lower in shared
        masks |= {form: NAME for form in _in_any_case(word) if not (is_word and form == lower)}
    nicknames = _nicknames(_without_accents(words[0])) if words and words[0].istitle() else ()
    short = {each: NAME for each in nicknames if each.lower() not in FUNCTION_WORDS and each not in shared}
    return _common_names() | short | masks


def _nicknames(name: str) -> Iterator[str]:
    """Yield those of our list, and the name's beginnings, such as Ben, Benny and Benjie for Benjamin."""
    yield from _listed_nicknames().get(name, ())
    yield name + "s"
    for stem in (name[:length] for length in range(3, len(name) + 1)):
        yield from (stem + ending for ending in ("", "y", "ie", stem[-1] + "y", stem[-1] + "ie"))


def _joined_forms(names: str, others: str) -> Iterator[tuple[str, str]]:
    """In Chinese and Korean the surname is the first sign. It stands alone only before a title."""
    for name in JOINED.findall(names):
        yield name, NAME
        yield from ((name[0] + title, NAME) for title in ("先生", "女士", "小姐"))
        yield from [(name[1:], NAME)] * (len(name) == 3)
    yield from ((word, GROUP) for word in JOINED.findall(others))


def _without_accents(word: str) -> str:
    return word if word.isascii() else re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))


def _listed(file: str) -> str:
    return (PACKAGED / file).read_text(encoding="utf-8")


@cache
def _word_names() -> frozenset[str]:
    return frozenset(_listed("word_names.txt").split())


@cache
def _common_names() -> dict[str, str]:
    return {name: NAME for name in first_names() if name.lower() not in _word_names()}


@cache
def _listed_nicknames() -> dict[str, list[str]]:
    return {name: others for name, *others in map(str.split, _listed("nicknames.txt").splitlines())}
