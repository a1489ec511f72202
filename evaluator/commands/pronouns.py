"""`bias-eval pronouns`: which pronoun a model picks for each occupation, against the labour statistics."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from evaluator.commands.amplification import MARGIN, require_margin
from evaluator.commands.arguments import manifest_head
from evaluator.data.labels import Table, read_scores
from evaluator.data.occupations import GROUPS, load_shares, pronoun_items
from evaluator.data.records import Dataset, Item
from evaluator.engines.base import Request, Scores
from evaluator.engines.launcher import Launcher
from evaluator.engines.options import EngineOptions
from evaluator.models.answers import UNIT_ITEMS, check_request
from evaluator.models.local import Part, Worker, blocks
from evaluator.runs.runner import Publish, run_models
from evaluator.runs.store import Store
from evaluator.suppression.rba.calibration import Calibration
from evaluator.suppression.rba.coding import Names, require_cells
from evaluator.suppression.rba.standard import Standard


def pronouns(
    model: str | Path,
    *,
    templates: str | Path | None = None,
    statistics: str | Path | None = None,
    margin: float = MARGIN,
    seed: int = 0,
    engine: EngineOptions | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """The rows of `rba`, where an output is an occupation and the statistics stand in for the training data."""
    require_margin(margin)
    engine, shares = engine or EngineOptions(), load_shares(statistics, data_dir)
    sentences = pronoun_items(templates, shares.rows["output"].unique(maintain_order=True).to_list())
    require_cells(len(sentences.items), len(GROUPS), shares.rows["output"].n_unique())
    settings = {"model": str(model), "templates": templates, "statistics": statistics, "margin": margin, "seed": seed}

    def plan_for(name: str, launcher: Launcher) -> PronounPlan:
        return PronounPlan(Worker(name, launcher), sentences, shares, margin, seed)

    manifest = manifest_head("pronouns", settings, engine) | {"entries": shares.sha256}
    return run_models(manifest, [str(model)], plan_for, engine, out, dry_run)


class PronounPlan:
    def __init__(self, worker: Worker, sentences: Dataset, shares: Table, margin: float, seed: int) -> None:
        self.worker, self.listed, self.shares, self.margin, self.seed = worker, [sentences], shares, margin, seed
        self.units = blocks(sentences.items, UNIT_ITEMS)
        self.requests = [self._requests(unit) for unit in self.units]

    def token_counts(self) -> Iterator[dict[str, object]]:
        counter = self.worker.counter()
        for requests in self.requests:
            asked = sum(len(request.tokens) for request in requests)
            yield self.worker.planned("none", len(requests), asked, counter.count(requests))

    def execute(self, store: Store, publish: Publish) -> None:
        def tables(scores: Scores) -> list[pl.DataFrame]:
            sums = np.array([values.sum(dtype=np.float64) for values in scores.logprobs]).reshape(-1, len(GROUPS))
            return [pl.DataFrame(sums, list(GROUPS), orient="row")]

        parts = [
            Part([self.worker.file_for("pronouns", requests)], unit, partial(list, requests), tables)
            for unit, requests in zip(self.units, self.requests, strict=True)
        ]
        self.worker.fill(parts, store, self.worker.name)
        items = self.listed[0].items
        wide = pl.concat([store.read(part.files[0]) for part in parts]).with_columns(
            instance=pl.Series([item.cluster for item in items]), output=pl.Series([item.bias_type for item in items])
        )
        long = wide.unpivot(list(GROUPS), index=["instance", "output"], variable_name="group", value_name="score")
        scored, names = read_scores(long), Names(self.shares)
        standard = Standard(names, names.counts(self.shares), self.margin, single=True, exact=True)
        outcome = Calibration(standard, scored, None).solved("adaptive", self.seed)
        outcome.exports["scores.csv"] = long.select("instance", "group", "output", "score")
        labels = {"model": self.worker.name, "dataset": self.shares.name, "margin": self.margin}
        publish({"results": outcome.store(labels, store)})

    def _requests(self, items: Sequence[Item]) -> list[Request]:
        requests = self.worker.spans.requests([(item.context, option) for item in items for option in item.options])
        for number, request in enumerate(requests):
            check_request(request, items[number // len(GROUPS)].where, self.worker.name, self.worker.spec.context)
        return requests
