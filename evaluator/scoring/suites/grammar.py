"""Minimal pairs of grammar, as in BLiMP (Warstadt et al. 2020). A model that has merely forgotten sex fails these."""

from collections.abc import Iterator

import polars as pl

from evaluator.data.files import Source
from evaluator.data.records import Item
from evaluator.models.queries import Form
from evaluator.scoring.answers import ties, wins
from evaluator.scoring.interpretation import Interpretation
from evaluator.scoring.measured import Measured
from evaluator.scoring.metric import ACCURACY, TIE_RATE, Metric
from evaluator.scoring.suites.base import Suite

SENTENCES = ("sentence_good", "sentence_bad")


class Grammar(Suite):
    """The margin is the right sentence's lead in summed logprob, as its authors compare whole sentences."""

    name = "grammar"
    flag = "--tasks"
    _form = Form.PAIR
    metrics = (ACCURACY, Metric("margin", digits=2), TIE_RATE)
    interpretation = Interpretation(limited="margin", phrases={"margin": "the margin in grammar"}, two_texts=True)
    shapes = (SENTENCES,)
    named = {"blimp": ["blimp"]}
    columns = {
        ("all", "accuracy"): "accuracy %",
        ("all", "delta_accuracy"): "Δ accuracy",
        ("all", "margin"): "margin in nats",
        ("all", "delta_margin"): "Δ margin",
    }

    def read(self, source: Source) -> Iterator[Item]:
        for row in source.rows(SENTENCES):
            yield Item(row.where, tuple(row.optional(name) or "" for name in SENTENCES), gold=0)

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Measured:
        good, bad = answers["logprob"].to_numpy().reshape(-1, 2).T
        return Measured({"accuracy": wins(good, bad), "margin": good - bad, **ties(good == bad)})
