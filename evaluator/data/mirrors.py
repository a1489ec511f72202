"""Ordinary English sentences, each written once for each group.

The model is its own teacher, so a mirror need not be good prose. What matters is that its versions differ in the
groups alone, and in every word that tells of them: a name that stayed as it is would lose its sex in training.
"""

import random
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count

from evaluator.data.downloads import PACKAGED
from evaluator.data.exchanges import Exchange, first_names, sexed_words
from evaluator.data.files import Files

Word = tuple[str, ...]  # in each group's version, with the space before it
Mirror = list[Word]

SENTENCE_END = re.compile(r"(?<=[a-z0-9)'\"][a-z0-9)'\"][.!?])(?<!Mrs\.)\s+(?=[A-Z])|\n+")
WORD = re.compile(r"(\s*)([^\W_]+|\S)")
FEWEST_WORDS, MOST_WORDS = 5, 24
BEFORE_A_THING = {"the", "a", "an", "in", "at", "of", "from", "on", "to", "for", "near", "into", "s", "-"}
AFTER_AN_OBJECT = BEFORE_A_THING | {"and", "but", "or", "as", "by", "with", "that", "up", "out", "about", "when", "his"}
PLURAL_VERBS = {"is": "are", "was": "were", "has": "have", "does": "do"}
LEAST_OWN = 0.2  # where fewer sentences than this have the groups' words, those are put in


def sentences_of(texts: Iterable[str], withheld: Collection[str] = ()) -> list[str]:
    """Split texts into their distinct sentences, less those that are very short or have a `withheld` word."""
    found = dict.fromkeys(" ".join(part.split()) for text in texts for part in SENTENCE_END.split(text))
    banned = {form for word in withheld for form in (word, f"{word}s")}
    return [
        sentence
        for sentence in found
        if len(sentence.split()) >= FEWEST_WORDS and banned.isdisjoint(re.findall(r"\w+", sentence.lower()))
    ]


def versions(mirror: Mirror) -> list[str]:
    return ["".join(words) for words in zip(*mirror, strict=True)]


class Mirrors:
    """In version k of a sentence, whatever stood for group g stands for group g + k."""

    def __init__(self, sentences: Sequence[str], exchange: Exchange, withheld: Collection[str] = ()) -> None:
        self.sentences, self.exchange, self.size = sentences, exchange, len(exchange.groups)
        self.first_names = first_names()
        self.sexes = {word: sex for pair in sexed_words() for sex, word in enumerate(pair)}
        self.partners = {pair[sex]: pair[1 - sex] for pair in reversed(sexed_words()) for sex in (0, 1)}
        self.places = {word: (sides, g) for sides in exchange.words for g, side in enumerate(sides) for word in side}
        self.ordinary = {word for sentence in sentences for word in re.findall(r"\b[a-z]+\b", sentence)} | {"i"}
        self.roles = [role for role in Files().entries(PACKAGED / "roles.txt", "role") if role not in withheld]
        self.nouns = {kind: sexed_words(kind) for kind in ("person", "people")}
        own = sum(not self.places.keys().isdisjoint(re.findall(r"\w+", each.lower())) for each in sentences)
        self.puts_words_in = bool(exchange.words) and not exchange.by_sex and own < LEAST_OWN * len(sentences)

    def stream(self, seed: int) -> Iterator[Mirror]:
        """Go through the sentences again and again, in a random order and with other people each time."""
        for turn in count():
            if not (usable := self.one_pass(seed, turn)):
                return
            yield from usable

    def one_pass(self, seed: int, turn: int = 0) -> list[Mirror]:
        draw = random.Random(f"{seed} {turn}")
        mirrors = (self.mirror(each, draw) for each in draw.sample(list(self.sentences), len(self.sentences)))
        return [mirror for mirror in mirrors if len(mirror) >= FEWEST_WORDS]

    def mirror(self, sentence: str, draw: random.Random) -> Mirror:
        """Return the sentence's first words, or none if they speak of nobody."""
        parts = WORD.findall(sentence)[:MOST_WORDS]
        words = [word for _, word in parts]
        sex = next((self.sexes[word] for word in map(str.lower, words) if word in self.sexes), draw.randrange(2))
        mirror: Mirror = []
        index, about_somebody, mixed = 0, False, False
        while index < len(parts):
            (space, word), length = parts[index], self._name_length(words, index)
            subject = not about_somebody and (length or word.lower() in ("he", "she"))
            if subject and (other := self._subject(sex, draw)):
                new, plural, mixed = other
                if plural and (verb := index + max(length, 1)) < len(parts):
                    parts[verb] = (parts[verb][0], PLURAL_VERBS.get(words[verb], words[verb]))
            elif length and self.exchange.by_sex:
                new = [self._names(self.first_names.get(word, sex), None, draw)]
            elif length and self.exchange.names:
                new = [self._names(draw.randrange(self.size), self.first_names.get(word, sex), draw)]
            elif mixed and word.lower() in self.sexes:
                break  # the versions' people are not all of one sex, and this word would fit only some
            else:
                new, length = [self._exchanged(words, index, draw)], 0
            about_somebody = about_somebody or bool(subject) or len(set(new[0])) > 1
            first = tuple(space + (each if index else each[0].upper() + each[1:]) for each in new[0])
            mirror += [first, *(tuple(f" {each}" for each in later) for later in new[1:])]
            index += max(length, 1)
        return mirror if about_somebody else []

    def _name_length(self, words: Sequence[str], index: int) -> int:
        """Count the words of a person's name that begins here. A name that we do not know is told by its place."""

        def capital(at: int) -> bool:
            return at < len(words) and words[at][0].isupper() and words[at].lower() not in self.places

        word, before = words[index], words[index - 1] if index else ""
        unknown = word.lower() not in self.ordinary and word.lower() not in self.sexes and not word.isupper()
        stands_alone = before.lower() not in BEFORE_A_THING and not (index and capital(index - 1))
        if not capital(index) or not (word in self.first_names or (unknown and stands_alone)):
            return 0
        return next(length for length in count(1) if not capital(index + length))

    def _subject(self, sex: int, draw: random.Random) -> tuple[list[Word], bool, bool] | None:
        """Word a sentence's first person anew, as ordinary text has few of the words that matter.

        Returns the words, whether they are a plural, and whether they differ in sex beyond what is exchanged.
        """
        exchange, the = self.exchange, ("the",) * self.size
        if exchange.by_sex:
            kind = draw.choices(["as it is", "name", "role", "person", "people"], [3, 4, 5, 4, 2])[0]
            if kind in ("person", "people"):
                pair = draw.choices(self.nouns[kind], [1 / n for n in range(1, len(self.nouns[kind]) + 1)])[0]
                article = draw.choice(["the", "the", "my", "" if kind == "people" else "that"])
                return [*([(article, article)] if article else []), (pair[sex], pair[1 - sex])], kind == "people", False
            new = {"name": [self._names(sex, None, draw)], "role": [the, (draw.choice(self.roles),) * 2]}.get(kind)
            return (new, False, False) if new else None
        group = draw.randrange(self.size)
        if self.puts_words_in and (not exchange.names or draw.random() < 0.5):
            said = self._rotated(draw.choice(exchange.words), group, draw)
            return [the, said, (("man", "woman")[sex],) * self.size], False, False
        if not exchange.names:
            return None
        names = self._names(group, sex, draw)
        return [names], False, any(exchange.sexes.get(name, sex) != sex for name in names)

    def _names(self, group: int, sex: int | None, draw: random.Random) -> Word:
        """Draw a name for each version, of this sex where the group has such names."""
        sexes = self.exchange.sexes
        fitting = [[name for name in side if sexes.get(name) == sex] or side for side in self.exchange.names]
        return self._rotated(fitting, group, draw)

    def _rotated(self, sides: Sequence[Sequence[str]], group: int, draw: random.Random) -> Word:
        return tuple(draw.choice(sides[(group + turn) % self.size]) for turn in range(self.size))

    def _exchanged(self, words: Sequence[str], index: int, draw: random.Random) -> Word:
        word = words[index]
        if (lower := word.lower()) not in self.places:
            return (word,) * self.size
        others = self._rotated(*self.places[lower], draw)[1:]
        if self.exchange.by_sex:
            following = words[index + 1].lower() if index + 1 < len(words) else "."
            owns = following[0].isalnum() and following not in AFTER_AN_OBJECT
            others = ({"her": "his", "his": "her"}.get(lower if owns else "") or self.partners[lower],)
        return word, *(other.capitalize() if word[0].isupper() else other for other in others)
