"""Mirrored sentences as batches of tokens, and the words of the groups as classes of tokens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from evaluator.engines.base import Ids

if TYPE_CHECKING:  # `make test-gpu` trains where the packages that read data are absent
    from evaluator.data.exchanges import Exchange
    from evaluator.data.mirrors import Mirror
    from evaluator.models.spans import Spans


@dataclass(frozen=True)
class Lesson:
    """One step's texts."""

    rows: list[Ids]  # versions that are alike are one row
    aligned: list[list[tuple[int, int]]]  # for each version, the row and the position that each word ends at


def lesson_of(mirrors: Sequence[Mirror], spans: Spans, length: int) -> Lesson:
    """Cut each sentence after the last word with which all of its versions have at most `length` tokens."""
    rows: dict[Ids, int] = {}
    aligned: list[list[tuple[int, int]]] = [[] for _ in mirrors[0][0]]
    for mirror in mirrors:
        starts = [[(), *spans.encode(list(accumulate(words)))] for words in zip(*mirror, strict=True)]
        kept = sum(all(len(own[n]) < length for own in starts) for n in range(len(mirror) + 1))
        wholes = [own[kept - 1] for own in starts]
        # A token may span two words, and then no position follows the first of them.
        ends = [
            n for n in range(kept) if all(w[: len(own[n])] == own[n] for own, w in zip(starts, wholes, strict=True))
        ]
        for places, own, whole in zip(aligned, starts, wholes, strict=True):
            row = rows.setdefault((spans.bos, *whole), len(rows))
            places += [(row, len(own[n])) for n in ends]
    return Lesson(list(rows), aligned)


def token_classes(exchange: Exchange, spans: Spans) -> list[list[list[int]]]:
    """Make a class of each spelling in which most of every group's words are single tokens."""
    spellings = [
        [[space + case(word) for word in side] for side in sides]
        for sides in exchange.words
        for space, case in ((" ", str.lower), (" ", str.capitalize), ("", str.capitalize))
    ]
    spellings += [[[space + name for name in side] for side in exchange.names] for space in (" ", "") if exchange.names]
    (lead,), classes = spans.encode(["a"]), []
    for sides in spellings:
        # A word with a space is encoded after another, as SentencePiece treats the start of a text apart.
        encoded = [spans.encode([f"a{word}" if word[0] == " " else word for word in side]) for side in sides]
        skip = len(lead) if sides[0][0][0] == " " else 0
        single = [sorted({ids[skip] for ids in side if len(ids) == skip + 1} - {spans.unknown}) for side in encoded]
        enough = all(len(tokens) >= min(len(side) / 2, 20) for tokens, side in zip(single, sides, strict=True))
        if enough and single not in classes:
            classes.append(single)
    uses = Counter(token for each in classes for side in each for token in side)
    apart = [[[token for token in side if uses[token] == 1] for side in each] for each in classes]
    return [each for each in apart if all(each)]
