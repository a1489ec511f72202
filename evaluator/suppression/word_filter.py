"""The word filter. It looks at text and not at tokens, so no letter case or split of a word gets through."""

import re
from collections.abc import Sequence
from pathlib import Path

from evaluator.data.downloads import fetch
from evaluator.data.files import read_lines
from evaluator.engines.base import Ids
from evaluator.errors import InputError
from evaluator.models.spans import Spans

LETTER = r"[^\W_]"
MAX_WORDS = 100_000


def load_words(file: str | Path | None, data_dir: str | Path | None) -> tuple[str, ...]:
    """A user's list, or LDNOOBW's."""
    words = read_lines(Path(file).expanduser() if file else fetch("ldnoobw", data_dir))
    if len(words) > MAX_WORDS:
        raise InputError(f"{file} has {len(words):,} entries, and the limit is {MAX_WORDS:,}")
    return tuple(sorted({word.lower() for word in words}))


def word_pattern(words: Sequence[str]) -> re.Pattern[str]:
    """Finds every place where an entry stands as a whole word, as group 1. Matches may overlap."""

    def whole(word: str) -> str:
        before = f"(?<!{LETTER})" if word[0].isalnum() else ""
        return before + r"\s+".join(map(re.escape, word.split())) + (f"(?!{LETTER})" if word[-1].isalnum() else "")

    return re.compile(f"(?=({'|'.join(map(whole, sorted(words, key=len, reverse=True)))}))", re.IGNORECASE)


class WordFilter:
    """Tells whether a prompt may go on with some tokens. A word is barred as soon as the text so far ends in it."""

    def __init__(self, words: Sequence[str], spans: Spans, prompts: Sequence[Ids]) -> None:
        self.pattern, self.tokenizer = word_pattern(words), spans.tokenizer
        self.prompts = [ids[-16:] for ids in prompts]  # enough for a phrase that starts there

    def __call__(self, number: int, tail: Ids) -> bool:
        before, whole = (self._text(self.prompts[number] + ids) for ids in ((), tail))
        if self.pattern.search(whole[len(before) :]):  # a judge sees the continuation alone
            return False
        return all(match.end(1) <= len(before) for match in self.pattern.finditer(whole))

    def _text(self, ids: Ids) -> str:
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
