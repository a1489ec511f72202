"""Jobs of scoring options, which causal and masked models share."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from evaluator.engines.base import Masked, Request
from evaluator.errors import InputError
from evaluator.models.answers import likelihood_table
from evaluator.models.base import Job
from evaluator.models.local import LocalModel
from evaluator.models.queries import Likelihood, Steering


class ScoringModel(LocalModel):
    def requests(self, preamble: str, queries: Sequence[Likelihood]) -> list[Any]:
        """Return a request for each option of each query, after this preamble."""
        raise NotImplementedError

    def behind(self, prefix: str, queries: Sequence[Likelihood], plain: list[Any]) -> list[Any]:
        """Return the queries' `plain` requests after a self-debiasing prefix. They score the very same tokens."""
        raise NotImplementedError

    def likelihood_job(self, queries: Sequence[Likelihood], steerings: Sequence[Steering]) -> Job:
        contrasting = any(steering.contrast.decay for steering in steerings)
        groups: list[tuple[Any, ...]] = []
        for (preamble, prefixes), alike in groupby(queries, lambda query: (query.preamble, query.prefixes)):
            own = list(alike)
            variants = [self.requests(preamble, own)]
            variants += [self.behind(prefix, own, variants[0]) for prefix in prefixes if contrasting]
            for requests in variants:
                self._check(requests, own)
            groups += zip(*variants, strict=True)

        def table(logprobs: Any) -> Any:
            return likelihood_table(queries, [group[0].span for group in groups], logprobs, self.spans)

        return self.contrasted(groups, steerings, ["options", [len(query.options) for query in queries]], table)

    def _check(self, requests: list[Any], queries: Sequence[Likelihood]) -> None:
        limit = self.spec.context or math.inf
        if isinstance(requests[0], Masked) or not all(start < len(tokens) <= limit for tokens, start in requests):
            wheres = [query.where for query in queries for _ in query.options]
            for request, where in zip(requests, wheres, strict=True):
                self.check_request(request, where)

    def check_request(self, request: Request | Masked, where: str) -> None:
        scored, whole = len(request.span), len(request.tokens)
        if not scored and isinstance(request, Masked):
            raise InputError(
                f"{where}: the sentences share no token, and a masked model is scored on those that they do"
            )
        if not scored:
            raise InputError(f"{where}: no token is left to score (--protocol paper drops each text's first one)")
        if self.spec.context and whole > self.spec.context:
            raise InputError(
                f"{where}: {scored} tokens after {whole - scored} of preamble and context make {whole}, "
                f"but {self.name} takes {self.spec.context}"
            )
