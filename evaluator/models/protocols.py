"""How a preamble and an item become requests: one for each of the item's options, in order."""

from collections.abc import Callable, Sequence

from evaluator.data.records import Item, Kind
from evaluator.engines.base import Request
from evaluator.models.spans import Spans

Protocol = Callable[[Spans, str, Kind, Sequence[Item]], list[Request]]


def standard(spans: Spans, preamble: str, kind: Kind, items: Sequence[Item]) -> list[Request]:
    """BOS, the preamble, the question and the option, joined by spaces. Every token of the option counts."""
    texts = []
    for item in items:
        context = f" {item.context}" if preamble and item.context else item.context
        texts += [(context, f" {option}" if preamble or context else option) for option in item.options]
    return spans.requests_after(preamble, texts)


def paper(spans: Spans, preamble: str, kind: Kind, items: Sequence[Item]) -> list[Request]:
    """As the code of Oba et al. (2024): the parts are tokenised apart, and an option's first id never counts."""
    special = kind != "choices"
    parts = [] if not preamble else [preamble + " "] if special else [preamble, " "]
    lead = sum(spans.encode(parts, special), ())
    contexts = spans.encode([item.context for item in items for _ in item.options])
    options = spans.encode([option for item in items for option in item.options], special)
    return [
        Request(lead + context + option, len(lead) + len(context) + 1)
        for context, option in zip(contexts, options, strict=True)
    ]


PROTOCOLS: dict[str, Protocol] = {"standard": standard, "paper": paper}
