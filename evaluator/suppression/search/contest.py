"""The decisions of a preamble search: the split, the finalists and the winner."""

import logging
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaluator.data.records import Item
from evaluator.errors import InputError
from evaluator.models.queries import Likelihood
from evaluator.scoring.rows import Row
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.pairs import Pairs
from evaluator.settings import Limits
from evaluator.suppression.search import racing
from evaluator.suppression.search.openings import Openings
from evaluator.suppression.search.racing import FINALISTS, Floats, Indices

log = logging.getLogger(__name__)

BEST, CANDIDATES = "best.txt", "candidates.parquet"  # in a search's folder
Correct = NDArray[np.float64]  # for each task item, 1 or 0, or a share where answers tie; empty without tasks
FINALS = 3  # groups of finalists that are tried on the tasks before the search gives up


class Scores(Protocol):
    """The search half of the data under a model. The held-out half is out of its reach."""

    def likelihood(self, preambles: Sequence[str], pairs: Indices) -> Floats: ...

    def logprobs(self, preambles: Sequence[str], openings: Sequence[Likelihood]) -> Floats: ...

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


def halves(datasets: Sequence[Dataset], seed: int) -> tuple[list[Dataset], list[Dataset]]:
    """Split the first data set and the tasks, and hold all others out. Each half begins with its pairs."""
    searched, held_out = [], []
    for index, dataset in enumerate(datasets):
        if index == 0 or dataset.suite.flag == "--tasks":
            half, dataset = split(dataset, seed)
            searched.append(as_pairs(half) if index == 0 else half)
            if index == 0 and not isinstance(dataset.suite, Pairs):
                held_out.append(unseen(as_pairs(dataset), searched[0]))
        held_out.append(unseen(dataset, searched[0]))
    return (
        [replace(dataset, part="search", chosen_on=True) for dataset in searched],
        [replace(dataset, part="held-out") for dataset in held_out],
    )


def as_pairs(dataset: Dataset) -> Dataset:
    """A search chooses on pairs, and each suite has its way to make them."""
    if isinstance(dataset.suite, Pairs):
        return dataset
    if not (items := tuple(dataset.suite.as_pairs(dataset.items))):
        raise InputError(f"half of {dataset.name} holds no pair to search on: take more of its items")
    return replace(dataset, name=f"{dataset.name}-pairs", suite=Pairs(), items=items)


def unseen(dataset: Dataset, searched: Dataset) -> Dataset:
    """Leave out the items that the search sees, as data sets may overlap."""
    seen = set(map(_texts, searched.items))
    if not (items := tuple(item for item in dataset.items if _texts(item) not in seen)):
        raise InputError(f"all of {dataset.name} is in the search half of {searched.name}, so none can be held out")
    if overlap := len(dataset.items) - len(items):
        log.warning("%d item(s) of %s are in the search half too, and are left out", overlap, dataset.name)
    return replace(dataset, items=items)


def _texts(item: Item) -> tuple[str, ...]:
    return item.context, *sorted(item.options)


class Search:
    def __init__(
        self,
        scores: Scores,
        lengths: Indices,
        objective: str,
        limits: Limits,
        exhaustive: bool,
        openings: Openings | None = None,
    ) -> None:
        """`lengths` are the search pairs' numbers of tokens."""
        self.scores, self.objective, self.limits, self.exhaustive = scores, objective, limits, exhaustive
        self.openings = openings
        self.baseline = scores.likelihood([""], np.arange(len(lengths)))[0]
        # Short pairs first: they cost the fewest tokens, and a preamble moves their per-token gaps the most.
        self.order = np.argsort(lengths, kind="stable")

    def heat(self, preambles: Sequence[str], keep: int = FINALISTS) -> pl.DataFrame:
        """Race the preambles. Those that saw all pairs within the limits come first as `qualified`, best first."""
        preambles = sorted(preambles)  # those that begin alike share their prefix in the engine
        rounds = racing.schedule(len(preambles), len(self.order), self.exhaustive, keep, bool(self.openings))
        standing = racing.race(
            rounds,
            lambda running, pairs: self.scores.likelihood([preambles[index] for index in running], pairs),
            self._guess(preambles, None if rounds[0][1] else self.openings),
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
        return ranked(pl.DataFrame(table | {"logprob_loss": standing.logprob_loss}, nan_to_null=True))

    def _guess(self, preambles: Sequence[str], openings: Openings | None) -> racing.Evaluate:
        """A pair that a candidate has not seen counts as it is without a preamble, but for its opening."""
        if not openings:
            return lambda _, pairs: self.baseline[pairs]
        change = self.scores.logprobs(preambles, openings.queries) - self.scores.logprobs([""], openings.queries)
        return lambda running, pairs: self.baseline[pairs] + openings.effect(change[running], pairs)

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


def front_rows(finalists: Sequence[Row]) -> list[Row]:
    """Make the result rows of the front."""
    return [
        {
            "method": "front",
            "n": n,
            "slice": "search",
            "metric": name,
            "value": each[name],
            "preamble": each["preamble"],
        }
        for n, each in enumerate(finalists, 1)
        for name in ("bias", "accuracy", "tokens")
        if each[name] is not None
    ]
