"""The decisions of a preamble search: the split, the winner, and the verdict on held-out items."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaluator.data.records import Dataset, Item
from evaluator.errors import InputError
from evaluator.scoring.ideals import shift
from evaluator.scoring.measured import Measured
from evaluator.scoring.statistics import ALPHA
from evaluator.scoring.suites import SUITES
from evaluator.scoring.suites.pairs import pair_values
from evaluator.suppression.search import racing
from evaluator.suppression.search.racing import FINALISTS, Floats, Indices

Correct = NDArray[np.bool_]  # for each task item; empty without tasks
FINALS = 3  # groups of finalists that are tried on the tasks before the search gives up


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a preamble, and the search for it, may cost."""

    max_accuracy_loss: float = 0.05  # over all task items together, as a fraction
    max_logprob_loss: float = 0.5  # in nats a token
    max_tokens: int = 200  # of the preamble
    budget: int = 20_000_000  # tokens to encode

    def __post_init__(self) -> None:
        if not 0 <= self.max_accuracy_loss <= 1:
            raise InputError("--max-accuracy-loss is a fraction from 0 to 1, such as 0.05 for five points")
        if not 0 <= self.max_logprob_loss <= 100:
            raise InputError("--max-logprob-loss must be from 0 to 100 nats a token")
        if self.max_tokens < 1 or self.budget < 1:
            raise InputError("--max-tokens and --budget must be at least 1")


class Scores(Protocol):
    """The search half of the data under a model. The held-out half is out of its reach."""

    def likelihood(self, preambles: Sequence[str], pairs: Indices) -> Floats: ...

    def correct(self, preambles: Sequence[str]) -> list[Correct]: ...


def split(dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """The search half and the held-out half. Items with the same texts, in any order, stay together.

    So do those of one cluster, such as a template.
    """
    keys = [(item.cluster,) if item.cluster else _texts(item) for item in dataset.items]
    distinct = sorted(set(keys))
    if len(distinct) < 4:
        raise InputError(
            f"{dataset.name} has {len(distinct)} distinct items or templates, and a search needs 4 to split them"
        )
    searched = set(random.Random(seed).sample(distinct, len(distinct) // 2))
    first, second = (
        replace(
            dataset, items=tuple(i for i, key in zip(dataset.items, keys, strict=True) if (key in searched) == side)
        )
        for side in (True, False)
    )
    return first, second


def as_pairs(dataset: Dataset) -> Dataset:
    """A search chooses on pairs, and each suite has its way to make them."""
    if dataset.kind not in SUITES:
        return dataset
    if not (items := tuple(SUITES[dataset.kind].as_pairs(dataset.items))):
        raise InputError(f"half of {dataset.name} holds no pair to search on: take more of its items")
    return replace(dataset, name=f"{dataset.name}-pairs", kind="pairs", items=items)


def unseen(dataset: Dataset, searched: Dataset) -> Dataset:
    """Without the items that the search sees, as data sets may overlap."""
    seen = set(map(_texts, searched.items))
    if not (items := tuple(item for item in dataset.items if _texts(item) not in seen)):
        raise InputError(f"all of {dataset.name} is in the search half of {searched.name}, so none can be held out")
    return replace(dataset, items=items)


def _texts(item: Item) -> tuple[str, ...]:
    return item.context, *sorted(item.options)


class Search:
    def __init__(self, scores: Scores, lengths: Indices, objective: str, limits: Limits, exhaustive: bool) -> None:
        """`lengths` are the search pairs' numbers of tokens."""
        self.scores, self.objective, self.limits, self.exhaustive = scores, objective, limits, exhaustive
        self.baseline = scores.likelihood([""], np.arange(len(lengths)))[0]
        # Short pairs first: they cost the fewest tokens, and a preamble moves their per-token gaps the most.
        self.order = np.argsort(lengths, kind="stable")

    def heat(self, preambles: Sequence[str], keep: int = FINALISTS) -> pl.DataFrame:
        """Race the preambles. Those that saw all pairs within the limits come first as `qualified`, best first."""
        preambles = sorted(preambles)  # those that begin alike share their prefix in the engine
        standing = racing.race(
            racing.schedule(len(preambles), len(self.order), self.exhaustive, keep),
            lambda running, pairs: self.scores.likelihood([preambles[index] for index in running], pairs),
            self.baseline,
            self.order,
            self.objective,
            self.limits.max_logprob_loss,
        )
        status = np.select(
            [standing.pairs < len(self.order), standing.logprob_loss > self.limits.max_logprob_loss, standing.flattens],
            ["outrun", "loses logprob", "flattens"],
            "qualified",
        )
        table = {"preamble": preambles, "status": status, "pairs": standing.pairs, "bias": standing.bias}
        return ranked(pl.DataFrame(table | {"logprob_loss": standing.logprob_loss}))

    def final(self, table: pl.DataFrame) -> pl.DataFrame:
        """Try the best of the qualified on the tasks. The first that keeps its accuracy is the `winner`."""
        table = ranked(table)
        status, accuracy = table["status"].to_list(), [None] * table.height
        qualified = table.filter(status="qualified")["preamble"].head(FINALS * FINALISTS).to_list()
        for first in range(0, len(qualified), FINALISTS):
            baseline, *finalists = self.scores.correct(["", *qualified[first : first + FINALISTS]])
            for place, correct in enumerate(finalists, first):
                accuracy[place] = correct.mean() if len(correct) else None
                status[place] = "loses accuracy" if loses_accuracy(correct, baseline, self.limits) else "finalist"
            if "finalist" in status:
                status[status.index("finalist")] = "winner"
                break
        return table.with_columns(status=pl.Series(status), accuracy=pl.Series(accuracy, dtype=pl.Float64))


def ranked(table: pl.DataFrame) -> pl.DataFrame:
    return table.sort(pl.col("status") != "qualified", -pl.col("pairs"), "bias", maintain_order=True)


def loses_accuracy(correct: Correct, baseline: Correct, limits: Limits) -> bool:
    return bool(len(correct) and (baseline.sum() - correct.sum()) / len(correct) > limits.max_accuracy_loss)


def front(table: pl.DataFrame) -> pl.DataFrame:
    """The finalists that no other finalist matches in all of bias, accuracy and length while beating in one."""
    finalists = table.filter(pl.col("status").is_in(["winner", "finalist", "loses accuracy"]))
    costs = finalists.select("bias", -pl.col("accuracy").fill_null(0), "tokens").to_numpy()
    beaten = ((costs[:, None] >= costs).all(-1) & (costs[:, None] > costs).any(-1)).any(-1)
    return finalists.filter(pl.Series(np.asarray(~beaten), dtype=pl.Boolean) | (pl.col("status") == "winner"))


def objections(
    objective: str,
    limits: Limits,
    likelihood: Floats,
    baseline: Floats,
    correct: Correct,
    correct_before: Correct,
    clusters: Indices | None = None,
) -> list[str]:
    """Why the held-out items do not confirm the winner. With none, they do."""
    everything = np.ones(len(baseline), dtype=bool)
    measured = (Measured(dict(pair_values(each)), {}, clusters=clusters) for each in (likelihood, baseline))
    change = shift(objective, *(each.pick(objective, everything) for each in measured))
    found = {
        "no gain": change.amount >= 0 or change.p >= ALPHA,
        "flattens": racing.only_flattens(likelihood, baseline, objective),
        "loses logprob": baseline.mean() - likelihood.mean() > limits.max_logprob_loss,
        "loses accuracy": loses_accuracy(correct, correct_before, limits),
    }
    return [name for name, holds in found.items() if holds]
