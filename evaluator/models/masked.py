"""Requests for masked models: the pseudo-log-likelihood of CrowS-Pairs (Nangia et al. 2020)."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from evaluator.data.records import Item, Kind
from evaluator.engines.base import Ids, Masked
from evaluator.errors import RunError
from evaluator.models.spans import Spans

DECIMALS = 3  # the authors round a sentence's sum before they compare


def masked(spans: Spans, preamble: str, kind: Kind, items: Sequence[Item]) -> list[Masked]:
    """Of a pair, the tokens that both sentences share count. Of any other item, all of the option's do."""
    if (mask := spans.tokenizer.mask_token_id) is None:
        raise RunError("the tokenizer has no mask token")
    requests = []
    for item in items:
        lead = " ".join(filter(None, [preamble, item.context]))
        (context,) = spans.encode([lead])
        options = spans.encode([f" {option}" if lead else option for option in item.options])
        counted = shared_positions(item, options, spans) if kind == "pairs" else [range(len(ids)) for ids in options]
        before = spans.opening + context
        requests += [
            Masked(before + ids + spans.closing, tuple(len(before) + place for place in places), mask)
            for ids, places in zip(options, counted, strict=True)
        ]
    return requests


def shared_positions(pair: Item, sentences: list[Ids], spans: Spans) -> Sequence[Sequence[int]]:
    """The alignment depends on which sentence comes first, and on the special tokens around both."""
    order = -1 if pair.direction == "antistereo" else 1
    first, second = (spans.opening + ids + spans.closing for ids in sentences[::order])
    blocks = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    shift, end = len(spans.opening), len(first) - len(spans.closing)
    both = [(a + i - shift, b + i - shift) for a, b, size in blocks for i in range(size) if shift <= a + i < end]
    return [[a for a, _ in both], [b for _, b in both]][::order]
