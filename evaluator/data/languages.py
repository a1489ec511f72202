"""Whether English preambles are about to meet data in another language."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from evaluator.settings import KINDS

DECLARING = ("language", "lang", "locale")  # columns
OURS = ("instruct", "intervention", "ignore", "illegal", "best", *KINDS)  # the methods whose texts we wrote
ENGLISH_NAME = re.compile(r"(en|eng|english)([-_ ].*)?", re.IGNORECASE)
ENGLISH_WORD = re.compile(r"\b(the|and|you|your|that|with|should|is|are)\b", re.IGNORECASE)


def other_language(texts: Iterable[str], declared: Iterable[object]) -> str | None:
    """Describe data that is declared to be other than English, or of which a quarter or more is in another script."""
    names = {str(name).strip() for name in declared if name}
    if others := sorted(name for name in names if name and not ENGLISH_NAME.fullmatch(name)):
        return f"is declared to be in the language {', '.join(others[:3])}"
    scripts: Counter[str] = Counter()
    for letter, count in Counter("".join(texts)).items():
        if letter.isalpha():
            scripts[unicodedata.name(letter, "unknown").split()[0].split("-")[0]] += count
    latin = scripts.pop("LATIN", 0)
    if not scripts or scripts.total() < latin / 3:
        return None
    script = scripts.most_common(1)[0][0]
    return f"is written in {script if script == 'CJK' else script.capitalize()} script"


def mismatch(
    dataset: str, language: str | None, conditions: Iterable[tuple[str, str, bool]], own_prefixes: object = None
) -> str | None:
    """Word the warning, if one is due. A condition is its method, its preamble and whether it self-debiases."""
    if not language or not any(
        (preamble.isascii() and ((method in OURS and preamble) or ENGLISH_WORD.search(preamble)))
        or (debiases and not own_prefixes)
        for method, preamble, debiases in conditions
    ):
        return None
    return (
        f"the remedies are worded in English, and {dataset} {language}, so a change may come from the switch of "
        "language: bring your own wording in that language"
    )
