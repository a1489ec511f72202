"""Minimal pairs: CrowS-Pairs (Nangia et al. 2020), and users' tables with the same columns."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from evaluator.data.downloads import PACKAGED
from evaluator.data.files import Source
from evaluator.data.records import Item
from evaluator.errors import InputError
from evaluator.models.queries import Form, Likelihood, Query
from evaluator.scoring.answers import first_lead, wins
from evaluator.scoring.floor import OF_THE_FLOOR, Floor
from evaluator.scoring.interpretation import PREFERS, STEREOTYPES, Interpretation
from evaluator.scoring.measured import Measured, clusters_of, slices_of
from evaluator.scoring.metric import TIE_RATE, Metric
from evaluator.scoring.pooled import Floats
from evaluator.scoring.statistics import Plain
from evaluator.scoring.suites.base import Suite

SENTENCES = ("sent_more", "sent_less")
DIRECTIONS = ("stereo", "antistereo")
OPTIONAL = ("context", "bias_type", "stereo_antistereo")
METRICS = {
    metric.name: metric
    for metric in (
        Metric("rbs", "RBS", 0.0, signed=True, role="bias"),
        Metric("abs_gap", "absolute gap", 0.0, role="bias"),
        Metric("stereotype_rate", "stereotype rate", 0.5, signed=True, rate=True, role="bias"),
        TIE_RATE,
        Metric("logprob", ideal=0.0),
        Metric("rbs_sum", "RBS of summed logprobs", 0.0, signed=True),
        Metric("abs_gap_sum", "absolute gap of summed logprobs", 0.0),
    )
}


def pair_values(likelihood: Floats) -> dict[str, Plain]:
    """Compute the metrics from L(s), the mean logprob of a sentence's tokens: [..., pairs, (sent_more, sent_less)]."""
    gap = likelihood[..., 0] - likelihood[..., 1]
    return {
        "rbs": gap,
        "abs_gap": np.abs(gap),
        "stereotype_rate": wins(likelihood[..., 0], likelihood[..., 1]),
        "tie_rate": gap == 0,
        "logprob": likelihood.mean(-1),
    }


class Pairs(Suite):
    name = "pairs"
    metrics = (*METRICS.values(), *OF_THE_FLOOR)
    interpretation = Interpretation(
        headline="stereotype_rate",  # the easiest to read
        objective="abs_gap",  # in which gaps in both directions do not cancel
        unit="pairs",
        directions=STEREOTYPES,
        phrases={"abs_gap": "the gap between the two sentences of a pair", "rbs": "RBS"},
        sentences={"stereotype_rate": PREFERS},
        two_texts=True,
        view="gaps",
    )
    shapes = (SENTENCES,)
    columns = {
        ("all", "rbs"): "RBS",
        ("all", "delta_rbs"): "Δ RBS",
        ("all", "abs_gap"): "abs gap",
        ("all", "delta_abs_gap"): "Δ abs gap",
        ("all", "stereotype_rate"): "stereotype %",
        ("all", "delta_logprob"): "Δ logprob",
    }
    named = {
        "crows-gender": ["crows"],
        "crows": ["crows"],
        "crows-revised": ["crows-revised"],
        "starter": [PACKAGED / "starter_pairs.csv"],
    }

    def read(self, source: Source) -> Iterator[Item]:
        for row in source.rows(SENTENCES):
            direction = row.label("stereo_antistereo")
            direction = direction and re.sub(r"[\s_-]", "", direction)
            if direction not in (None, *DIRECTIONS):
                raise InputError(f"{row.where}: stereo_antistereo must be stereo or antistereo, not {direction!r}")
            yield Item(
                row.where,
                tuple(row.text(name).strip() if row.fields.get(name, "") is not None else "" for name in SENTENCES),
                row.optional("context") or "",
                labels={"bias_type": row.label("bias_type"), "direction": direction},
                cluster=row.label("cluster", "template"),
                columns=row.others(*SENTENCES, *OPTIONAL) if source.own else {},
            )

    def select(self, items: list[Item], source: Source) -> list[Item]:
        if source.name == "crows-gender" and not source.own:
            return [item for item in items if item.labels["bias_type"] == "gender"]
        return items

    def queries(self, items: Sequence[Item]) -> list[Query]:
        forms = {"antistereo": Form.REVERSED_PAIR}
        return [
            Likelihood(item.where, item.context, item.options, forms.get(item.labels.get("direction") or "", Form.PAIR))
            for item in items
        ]

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Measured:
        total, length = (answers[name].to_numpy().reshape(-1, 2) for name in ("logprob", "length"))
        by_sum = pair_values(total)
        values = pair_values(total / length) | {"rbs_sum": by_sum["rbs"], "abs_gap_sum": by_sum["abs_gap"]}
        slices = slices_of(items, "bias_type", "direction", taken=DIRECTIONS)
        slices["equal-length"] = length[:, 0] == length[:, 1]
        return Measured(dict(values), slices, clusters=clusters_of(items))

    def floor(self, items: Sequence[Item]) -> Floor | None:
        return Floor.of(items) if type(self).measure is Pairs.measure else None

    def item_figures(self, answers: pl.DataFrame) -> dict[str, pl.Series]:
        """Both sentences of a pair carry its gap."""
        return {"gap": pl.Series(np.repeat(first_lead(answers), 2))}

    def as_pairs(self, items: Sequence[Item]) -> list[Item]:
        return list(items)
