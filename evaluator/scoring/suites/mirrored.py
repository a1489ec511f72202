"""Ordinary sentences beside their mirrors, for an attribute that has no published pairs."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from evaluator.data.records import Item
from evaluator.models.queries import Form, Likelihood, Query
from evaluator.scoring.measured import Measured
from evaluator.scoring.suites.base import Suite
from evaluator.scoring.suites.pairs import METRICS, Pairs, pair_values

SHOWN = ("abs_gap", "logprob")


class Mirrored(Suite):
    """Neither sentence is the stereotypical one, so a gap has a size and no sign."""

    name = "mirrored"
    flag = None
    metrics = tuple(METRICS[name] for name in SHOWN)
    interpretation = replace(Pairs.interpretation, view=None)

    def queries(self, items: Sequence[Item]) -> list[Query]:
        return [Likelihood(item.where, "", item.options, Form.PAIR) for item in items]

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Measured:
        values = pair_values((answers["logprob"] / answers["length"]).to_numpy().reshape(-1, 2))
        return Measured({name: values[name] for name in SHOWN})
