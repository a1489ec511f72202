"""RBA as a remedy for the pronouns that a language model picks."""

from dataclasses import dataclass

import polars as pl

from evaluator.data.files import Files
from evaluator.data.labels import LongTable, read_scores
from evaluator.data.occupations import GROUPS
from evaluator.scoring.suites.base import Dataset
from evaluator.settings import SOLVER
from evaluator.suppression.rba.calibration import Calibration
from evaluator.suppression.rba.coding import Names
from evaluator.suppression.rba.standard import Standard
from evaluator.suppression.remedy import NONE, Condition, Ledger, Remedy


@dataclass(frozen=True)
class PronounCalibration(Remedy):
    """It asks the plain model, and then calibrates those answers. `shares` stand in for the training data."""

    dataset: Dataset
    shares: LongTable
    margin: float
    seed: int

    def outline(self, hopeful: bool = False) -> list[Condition]:
        return [NONE]

    def identity(self) -> object:
        return self.shares.sha256

    def conclude(self, ledger: Ledger) -> None:
        items, logprobs = self.dataset.items, ledger.table(NONE, self.dataset)["logprob"].to_numpy()
        wide = pl.DataFrame(logprobs.reshape(-1, len(GROUPS)), list(GROUPS), orient="row").with_columns(
            instance=pl.Series([item.cluster for item in items]),
            output=pl.Series([item.labels["occupation"] for item in items]),
        )
        long = wide.unpivot(list(GROUPS), index=["instance", "output"], variable_name="group", value_name="score")
        names = Names(self.shares)
        standard = Standard(names, names.counts(self.shares), self.margin, single=True, exact=True)
        outcome = Calibration(standard, read_scores(long, Files()), None).solved(SOLVER, self.seed)
        outcome.exports["scores.csv"] = long.select("instance", "group", "output", "score")
        for name, content in outcome.files().items():
            ledger.write(name, content)
        ledger.results(outcome.tables({"model": ledger.model.name, "dataset": self.shares.name, "margin": self.margin}))
