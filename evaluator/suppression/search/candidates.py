"""Candidate preambles for a search, and the screen against those that quote the pairs."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence

from evaluator.data.records import Item

QUOTE_WORDS = 5
ATTEMPTS = 20  # draws for each candidate wanted, as a small pool runs out of new ones


def generate(pools: Sequence[Sequence[str]], counts: Sequence[int], wanted: int, seed: int) -> list[str]:
    """Distinct preambles of N sentences, with N from `counts`. Each draws on one pool, or on all of them mixed."""
    rng = random.Random(seed)
    sources = [*pools, [sentence for pool in pools for sentence in pool]] if len(pools) > 1 else pools
    found: dict[str, None] = {}
    for _ in range(wanted * ATTEMPTS):
        source, n = rng.choice(sources), rng.choice(counts)
        if n <= len(source):
            found[" ".join(rng.sample(source, n))] = None
        if len(found) == wanted:
            break
    return list(found)


def extend(beams: Sequence[str], pools: Sequence[Sequence[str]], wanted: int, seed: int) -> list[str]:
    """Each beam with one more sentence. All beams get the same sentences, drawn from all pools alike."""
    rng = random.Random(seed)
    places = {sentence: rng.random() * len(pool) for pool in pools for sentence in pool}  # small pools count as much
    sentences = sorted(places, key=places.__getitem__)
    grown = [f"{beam} {sentence}".strip() for sentence in sentences for beam in beams if sentence not in beam]
    return list(dict.fromkeys(grown))[:wanted]


class Quotes:
    """A text quotes a pair if it has five consecutive words of one of its sentences, or all of a shorter one."""

    def __init__(self, items: Iterable[Item]) -> None:
        sentences = [_words(f"{item.context} {option}") for item in items for option in item.options]
        self.phrases = {
            phrase for words in sentences for phrase in _runs(words, min(len(words), QUOTE_WORDS)) if phrase
        }
        self.lengths = {len(phrase) for phrase in self.phrases}

    def found_in(self, text: str) -> bool:
        words = _words(text)
        return not all(self.phrases.isdisjoint(_runs(words, length)) for length in self.lengths)


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


def _runs(words: tuple[str, ...], length: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[first:] for first in range(length)), strict=False)
