"""A sequence classifier or an NLI model, which serves as a judge."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from evaluator.data.records import MAX_TEXT_CHARS
from evaluator.engines.base import Encoded, Scores
from evaluator.errors import RunError
from evaluator.models.answers import item_table
from evaluator.models.base import Job
from evaluator.models.local import LocalModel, requests_key
from evaluator.models.queries import UNSTEERED, Steering


class ClassifierModel(LocalModel):
    def prepare(self, queries: Sequence[Any], steerings: Sequence[Steering] = UNSTEERED) -> Job:
        """A text that is too long for the model gets the highest probability of any of its pieces."""
        encoded = self.spans.tokenizer(
            [query.text for query in queries],
            [query.hypothesis for query in queries] if queries[0].hypothesis else None,
            split_special_tokens=True,
            truncation="only_first",
            max_length=min(self.spec.context or MAX_TEXT_CHARS, MAX_TEXT_CHARS),
            return_overflowing_tokens=True,
        )
        owners, types = encoded["overflow_to_sample_mapping"], encoded.get("token_type_ids")
        requests = [Encoded(tuple(ids), tuple(types[n]) if types else ()) for n, ids in enumerate(encoded["input_ids"])]

        def tables(scores: Scores) -> list[pl.DataFrame]:
            found = np.zeros(len(queries))
            for number, logits in zip(owners, scores.logprobs, strict=True):
                query = queries[number]
                if not np.isfinite(logits).all():
                    raise RunError(
                        f"{query.where}: the model gave {logits[~np.isfinite(logits)][0]}; try --dtype float32"
                    )
                against = special.logsumexp(logits[list(query.rivals)]) if query.rivals else 0
                found[number] = max(found[number], special.expit(logits[query.label] - against))
            return [item_table(probability=found)]

        given = ["labels", requests_key(requests), owners, [(query.label, query.rivals) for query in queries]]
        return self.job(requests, steerings, [given], tables)
