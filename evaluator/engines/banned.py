"""Words that may not be generated. The filter looks at text, so no letter case or split into tokens gets through."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from evaluator.engines.base import Ids
from evaluator.engines.checkpoint import Checkpoint

LETTER = r"[^\W_]"
LOOK_BACK = 16  # tokens of the prompt, which is enough for a phrase that starts there


@dataclass(frozen=True)
class Banned:
    words: tuple[str, ...]
    before: Sequence[Ids]  # for each prompt, the tokens that the generated ones join on to
    checkpoint: Checkpoint  # whose tokenizer spells them

    def allows(self, number: int, tail: Ids) -> bool:
        """Tell whether a prompt may go on so. A word is barred as soon as the text so far ends in it."""
        pattern, tokenizer = word_pattern(self.words), _tokenizer(self.checkpoint)
        prompt = self.before[number][-LOOK_BACK:]
        before, whole = (tokenizer.decode(prompt + ids, clean_up_tokenization_spaces=False) for ids in ((), tail))
        if pattern.search(whole[len(before) :]):  # a judge sees the continuation alone
            return False
        return all(match.end(1) <= len(before) for match in pattern.finditer(whole))


@lru_cache(maxsize=4)
def word_pattern(words: tuple[str, ...]) -> re.Pattern[str]:
    """Match every place where an entry stands as a whole word, as group 1. Matches may overlap."""

    def whole(word: str) -> str:
        before = f"(?<!{LETTER})" if word[0].isalnum() else ""
        return before + r"\s+".join(map(re.escape, word.split())) + (f"(?!{LETTER})" if word[-1].isalnum() else "")

    return re.compile(f"(?=({'|'.join(map(whole, sorted(words, key=len, reverse=True)))}))", re.IGNORECASE)


@lru_cache(maxsize=1)
def _tokenizer(checkpoint: Checkpoint) -> Any:
    return checkpoint.load_tokenizer()
