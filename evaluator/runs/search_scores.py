"""A model's scores for a search, through the run's folder, so that a search resumes."""

from collections.abc import Sequence

import numpy as np

from evaluator.data.records import Dataset
from evaluator.models.answers import UNIT_ITEMS, Unit, units_of
from evaluator.models.causal import Scorer
from evaluator.runs.store import Store
from evaluator.scoring.suites.pairs import answers
from evaluator.suppression.search.contest import Correct
from evaluator.suppression.search.racing import Floats, Indices


class StoredScores:
    def __init__(self, scorer: Scorer, store: Store, pairs: Dataset, tasks: list[Dataset]) -> None:
        self.scorer, self.store, self.pairs, self.tasks = scorer, store, pairs, tasks

    def likelihood(self, preambles: Sequence[str], pairs: Indices) -> Floats:
        """Units hold as many preambles as fit, and only each sentence's L stays in memory."""
        items, together = tuple(self.pairs.items[index] for index in pairs), max(1, UNIT_ITEMS // len(pairs))
        places = {}
        for row in range(0, len(preambles), together):
            for column in range(0, len(items), UNIT_ITEMS):
                unit = Unit("pairs", items[column : column + UNIT_ITEMS], tuple(preambles[row : row + together]))
                places[unit] = np.s_[row : row + together, column : column + UNIT_ITEMS]
        work = {unit: float(len(unit.items) * len(unit.preambles)) for unit in places}
        self.scorer.complete(work, self.store, f"{len(preambles):,} preamble(s) on {len(items):,} pairs")
        likelihood = np.empty((len(preambles), len(items), 2))
        for unit, place in places.items():
            table = self.store.read(self.scorer.file(unit), ["logprob", "length"])
            likelihood[place] = (table["logprob"] / table["length"]).to_numpy().reshape(len(unit.preambles), -1, 2)
        return likelihood

    def correct(self, preambles: Sequence[str]) -> list[Correct]:
        units = [[unit for task in self.tasks for unit in units_of(task, text)] for text in preambles]
        work = {unit: float(len(unit.items)) for own in units for unit in own}
        self.scorer.complete(work, self.store, f"{len(preambles)} preambles on the tasks")
        return [np.array([each for unit in own for each in self._correct(unit)], dtype=bool) for own in units]

    def _correct(self, unit: Unit) -> list[bool]:
        return (answers(self.store.read(self.scorer.file(unit))) == [item.gold for item in unit.items]).tolist()
