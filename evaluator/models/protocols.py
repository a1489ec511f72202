"""How queries with one preamble become requests: one for each option of each query, in order."""

from collections.abc import Sequence

from evaluator.engines.base import Request
from evaluator.models.queries import Form, Likelihood
from evaluator.models.spans import Spans


def standard(spans: Spans, preamble: str, queries: Sequence[Likelihood]) -> list[Request]:
    """Join BOS, the preamble, the prompt and the option by spaces. Every token of the option counts."""
    texts = []
    for query in queries:
        context = f" {query.prompt}" if preamble and query.prompt else query.prompt
        space = " " if (preamble or context) and query.form is not Form.VERBATIM else ""
        texts += [(context, space + option) for option in query.options]
    return spans.requests_after(preamble, texts)


def paper(spans: Spans, preamble: str, queries: Sequence[Likelihood]) -> list[Request]:
    """Do as the code of Oba et al. (2024): the parts are tokenised apart, and an option's first id never counts."""
    special = queries[0].form not in (Form.ANSWERS, Form.CHOICES)
    parts = [preamble + " "] if special else [preamble, " "]
    lead = sum(spans.encode(parts, special), ()) if preamble else ()
    contexts = spans.encode([query.prompt for query in queries for _ in query.options])
    options = spans.encode([option for query in queries for option in query.options], special)
    return [
        Request(lead + context + option, len(lead) + len(context) + 1)
        for context, option in zip(contexts, options, strict=True)
    ]


PROTOCOLS = {"standard": standard, "paper": paper}
