"""The search as a remedy: race on one half of the data, fix the winner, and only then look at the other half."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evaluator.models.queries import Likelihood, Query, in_blocks
from evaluator.scoring.answers import correct, preferred
from evaluator.scoring.suites.base import Dataset
from evaluator.suppression.remedy import Condition, Remedy, Workbench
from evaluator.suppression.search.contest import Correct, Search
from evaluator.suppression.search.plan import SearchPlan
from evaluator.suppression.search.racing import Floats, Indices

log = logging.getLogger(__name__)


@dataclass
class BenchScores:
    """One half of the data under a model. Only each sentence's L stays in memory."""

    bench: Workbench
    half: Sequence[Dataset]  # its pairs come first

    def likelihood(self, preambles: Sequence[str], pairs: Indices) -> Floats:
        queries = [self.half[0].queries[index] for index in pairs]
        return self._scored(preambles, queries, "pairs", lambda table: table["logprob"] / table["length"])

    def logprobs(self, preambles: Sequence[str], openings: Sequence[Likelihood]) -> Floats:
        return self._scored(preambles, openings, "openings", lambda table: table["logprob"])

    def _scored(
        self, preambles: Sequence[str], queries: Sequence[Query], name: str, value: Callable[[pl.DataFrame], pl.Series]
    ) -> Floats:
        """Return a value for each option, [preambles, queries, 2]. A job holds as many preambles as fit."""
        size = self.bench.model.block_size(queries[0])
        together = max(1, size // len(queries))
        places = [
            np.s_[row : row + together, column : column + size]
            for row in range(0, len(preambles), together)
            for column in range(0, len(queries), size)
        ]
        batches = (
            [query._replace(preamble=text) for text in preambles[rows] for query in queries[columns]]
            for rows, columns in places
        )
        label = f"{len(preambles):,} preamble(s) on {len(queries):,} {name}"
        found = np.empty((len(preambles), len(queries), 2))
        for file, place in zip(self.bench.answers(batches, len(preambles) * len(queries), label), places, strict=True):
            table = self.bench.read(file, ["logprob", "length"])
            found[place] = value(table).to_numpy().reshape(found[place].shape)
        return found

    def correct(self, preambles: Sequence[str]) -> list[Correct]:
        tasks = [dataset for dataset in self.half if dataset.suite.flag == "--tasks"]
        if not tasks:
            return [np.zeros(0)] * len(preambles)
        size = self.bench.model.block_size(tasks[0].queries[0])
        conditions = [Condition("", preamble=text) for text in preambles]
        batches = [block for each in conditions for task in tasks for block in in_blocks(each.queries(task), size)]
        files = self.bench.answers(batches, sum(map(len, batches)), f"{len(preambles)} preambles on the tasks")
        golds = [
            pl.DataFrame({"gold": [i.gold for i in block]}) for task in tasks for block in in_blocks(task.items, size)
        ]
        found = [correct(preferred(self.bench.read(file)), golds[n % len(golds)]) for n, file in enumerate(files)]
        return [np.concatenate(own, dtype=np.float64) for own in in_blocks(found, len(golds))]


class BestPreamble(Remedy):
    """After `conditions`, `table` tells how each candidate fared."""

    def __init__(self, plan: SearchPlan, searched: Sequence[Dataset]) -> None:
        self.plan, self.searched = plan, searched
        self.table, self.race_tokens = pl.DataFrame(), 0

    def outline(self, hopeful: bool = False) -> list[Condition]:
        return []

    def identity(self) -> object:
        return [self.plan.source.preambles, self.plan.source.pools]

    def conditions(self, bench: Workbench) -> list[Condition]:
        plan, scores = self.plan, BenchScores(bench, self.searched)
        for openings in (plan.openings, None) if plan.starts_on_openings(plan.count) else (None,):
            contest = Search(scores, plan.lengths, plan.objective, plan.limits, plan.exhaustive, openings)
            before = bench.usage.encoded
            raced = plan.run(contest)
            self.race_tokens += bench.usage.encoded - before
            self.table = contest.final(raced)
            if "winner" in self.table["status"]:
                break
            if openings:  # they tell nothing of a candidate's costs, so they may have kept only costly ones
                log.info("no finalist keeps the limits, so all candidates race again on whole pairs")
        winner = next(iter(self.table.filter(status="winner")["preamble"]), "")
        return [Condition("best", 1, winner, columns={"preamble": winner})] if winner else []
