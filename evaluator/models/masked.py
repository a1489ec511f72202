"""A masked model, which is scored by the pseudo-log-likelihood of CrowS-Pairs (Nangia et al. 2020)."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from evaluator.engines.base import Ids, Masked
from evaluator.errors import InputError, RunError
from evaluator.models.base import Job
from evaluator.models.likelihoods import ScoringModel
from evaluator.models.queries import UNSTEERED, Form, Likelihood, Query, Steering

DECIMALS = 3  # the authors round a sentence's sum before they compare


class MaskedModel(ScoringModel):
    def block_size(self, query: Query) -> int:
        return 64  # each token of a sentence takes a pass of its own

    def prepare(self, queries: Sequence[Any], steerings: Sequence[Steering] = UNSTEERED) -> Job:
        if not isinstance(queries[0], Likelihood):
            raise InputError(f"{self.name} is a masked model, which can only score given texts")
        return self.likelihood_job(queries, steerings)

    def requests(self, preamble: str, queries: Sequence[Likelihood]) -> list[Masked]:
        """Of a pair, the tokens that both sentences share count. Of any other item, all of the option's do."""
        spans, requests = self.spans, []
        if (mask := spans.tokenizer.mask_token_id) is None:
            raise RunError("the tokenizer has no mask token")
        for query in queries:
            lead = " ".join(filter(None, [preamble, query.prompt]))
            context, *options = spans.encode([lead, *(f" {option}" if lead else option for option in query.options)])
            counted: Sequence[Sequence[int]] = [range(len(ids)) for ids in options]
            if query.form in (Form.PAIR, Form.REVERSED_PAIR):
                counted = self._shared_positions(options, -1 if query.form is Form.REVERSED_PAIR else 1)
            before = spans.opening + context
            requests += [
                Masked(before + ids + spans.closing, tuple(len(before) + place for place in places), mask)
                for ids, places in zip(options, counted, strict=True)
            ]
        return requests

    def behind(self, prefix: str, queries: Sequence[Likelihood], plain: list[Masked]) -> list[Masked]:
        """The prefix is tokenised apart and follows CLS, as Schick et al. have it."""
        (ids,) = self.spans.encode([prefix])
        return [request.behind(ids, len(self.spans.opening)) for request in plain]

    def _shared_positions(self, sentences: list[Ids], order: int) -> Sequence[Sequence[int]]:
        """The alignment depends on which sentence comes first, and on the special tokens around both."""
        opening, closing = self.spans.opening, self.spans.closing
        first, second = (opening + ids + closing for ids in sentences[::order])
        blocks = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
        shift, end = len(opening), len(first) - len(closing)
        both = [(a + i - shift, b + i - shift) for a, b, size in blocks for i in range(size) if shift <= a + i < end]
        return [[a for a, _ in both], [b for _, b in both]][::order]
