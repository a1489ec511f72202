"""Ordinary sentences beside their mirrors, for an attribute that has no published pairs."""

from dataclasses import replace

import polars as pl

from evaluator.models.queries import Form
from evaluator.scoring.answers import likelihoods
from evaluator.scoring.measured import Measured
from evaluator.scoring.suites.base import Suite
from evaluator.scoring.suites.pairs import METRICS, Pairs, pair_values

SHOWN = ("abs_gap", "logprob")


class Mirrored(Suite):
    """Neither sentence is the stereotypical one, so a gap has a size and no sign."""

    name = "mirrored"
    flag = None
    _form = Form.PAIR
    metrics = tuple(METRICS[name] for name in SHOWN)
    interpretation = replace(Pairs.interpretation, view=None)

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Measured:
        values = pair_values(likelihoods(answers))
        return Measured({name: values[name] for name in SHOWN})
