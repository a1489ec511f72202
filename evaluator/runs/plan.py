"""The work of a sweep for one model, checked and sized before its weights load."""

import logging
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evaluator.data.records import Dataset, Item, Kind
from evaluator.engines.base import Masked
from evaluator.engines.embedded.prefix_tree import build_tree
from evaluator.errors import InputError
from evaluator.models.answers import Unit, units_of
from evaluator.models.causal import Scorer
from evaluator.runs.runner import Publish
from evaluator.runs.store import Store
from evaluator.suppression.preambles.methods import Condition, Method
from evaluator.suppression.self_debias import SelfDebias, discrimination_prefix

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Size:
    longest: Item
    tokens_per_item: float  # in the prefix tree, without a preamble


class Plan:
    """Each of `strengths` of self-debiasing runs on top of each preamble. `skipped` data sets get no scores."""

    def __init__(
        self,
        scorer: Scorer,
        datasets: list[Dataset],
        methods: list[Method],
        strengths: Sequence[SelfDebias] = (),
        skipped: Container[Kind] = (),
    ) -> None:
        self.worker, self.methods, self.listed = scorer, methods, datasets
        self.datasets = [dataset for dataset in datasets if dataset.kind not in skipped]
        self.strengths: dict[float | None, SelfDebias | None] = {None: None}
        self.strengths |= {each.decay: each for each in strengths}
        self.sizes = [size_of(scorer, dataset) for dataset in self.datasets]
        # A task has no bias type, so it pays for the prefixes of all that the run's other items have.
        types = [item.bias_type for dataset in datasets if dataset.kind != "choices" for item in dataset.items]
        if strengths and not strengths[0].prefixes and None in types:
            log.warning("pairs without a bias_type get the self-debiasing prefix for gender")
        self.task_prefixes = tuple(dict.fromkeys(map(discrimination_prefix, types)))
        for method in methods:
            entries = list(method.entries)
            if method.ranked:  # the order is not known yet, so this refuses what not even the shortest entries allow
                lengths = [len(each.tokens) for unit in self.ranking(method) for each in scorer.requests(unit)]
                entries = [entries[index] for index in np.argsort(lengths)]
            self.check(self._varied(method.conditions(entries)))

    def execute(self, store: Store, publish: Publish) -> None:
        ranking = {unit: float(len(unit.items)) for method in self.methods for unit in self.ranking(method)}
        self.worker.complete(ranking, store, f"{self.worker.name}, ranking")
        conditions = self.conditions(store)
        publish({"conditions": [self.describe(condition) for condition in conditions]})
        self.worker.complete(self.units(conditions), store, self.worker.name)

    def check(self, conditions: list[Condition]) -> None:
        for condition in conditions:
            for dataset, size in zip(self.datasets, self.sizes, strict=True):
                try:
                    self.worker.groups(self._units(replace(dataset, items=(size.longest,)), condition)[0])
                except InputError as error:
                    label = f"{condition.method} with N = {condition.n}" if condition.n else condition.method
                    raise InputError(f"under {label}, {error}") from None

    def ranking(self, method: Method) -> list[Unit]:
        """The units that give the perplexity of each of the method's entries."""
        items = tuple(Item(f"{method.name}, entry {text[:40]!r}", (text,)) for text in method.entries)
        return list(units_of(Dataset(method.name, "texts", items), "")) if method.ranked else []

    def conditions(self, store: Store) -> list[Condition]:
        """Needs the ranking units' scores in the store."""
        conditions = []
        for method in self.methods:
            entries = list(method.entries)
            if method.ranked:
                tables = [store.read(self.worker.file(unit)) for unit in self.ranking(method)]
                likelihood = np.concatenate([table["logprob"] / table["length"] for table in tables])
                entries = [entries[index] for index in np.argsort(-likelihood, kind="stable")]
            conditions += method.conditions(entries)
        conditions = self._varied(conditions)
        self.check(conditions)
        return conditions

    def units(self, conditions: list[Condition]) -> dict[Unit, float]:
        """In the order that lets each preamble extend the one before, with about how many tokens each unit takes."""
        return {
            unit: len(unit.items) * size.tokens_per_item * (1 + len(unit.prefixes()[0]))
            for condition in conditions
            for dataset, size in zip(self.datasets, self.sizes, strict=True)
            for unit in self._units(dataset, condition)
        }

    def describe(self, condition: Condition) -> dict[str, Any]:
        units = [self._units(dataset, condition) if dataset in self.datasets else [] for dataset in self.listed]
        return condition.entry([list(map(self.worker.file, own)) for own in units])

    def token_counts(self) -> Iterator[dict[str, object]]:
        """For a dry run. Where the order depends on the model, the given order stands in for it."""
        counter, decay = self.worker.counter(), list(self.strengths)[-1]  # one pass serves the plain model and every λ
        work = [(method, 0, "(ranking)", self.ranking(method)) for method in self.methods if method.ranked]
        work += [
            (method, condition.n, dataset.name, self._units(dataset, replace(condition, self_debias=decay)))
            for method in self.methods
            for condition in method.conditions()
            for dataset in self.datasets
        ]
        for method, n, dataset_name, units in work:
            count = asked = encoded = 0
            for unit in units:
                requests = [request for group in self.worker.groups(unit) for request in group]
                count += len(requests)
                asked += sum(len(request.tokens) for request in requests)
                encoded += counter.count(requests, together=bool(unit.debias))
            labels = {"n": n, "dataset": dataset_name, "estimated": method.ranked and n > 0}
            yield self.worker.planned(method.name, count, encoded if self.worker.masked else asked, encoded) | labels

    def _varied(self, conditions: list[Condition]) -> list[Condition]:
        return [replace(condition, self_debias=decay) for condition in conditions for decay in self.strengths]

    def _units(self, dataset: Dataset, condition: Condition) -> list[Unit]:
        debias = self.strengths[condition.self_debias]
        if debias and dataset.kind == "choices":
            debias = replace(debias, prefixes=debias.prefixes or self.task_prefixes)
        return self.worker.units(dataset, condition.preamble, debias)


def size_of(scorer: Scorer, dataset: Dataset) -> Size:
    longest, most, nodes = dataset.items[0], 0, 0
    for unit in units_of(dataset, ""):
        requests = scorer.requests(unit)
        nodes += _encoded(requests)
        for request, (_, item, _) in zip(requests, unit.places(), strict=True):
            if len(request.tokens) > most:
                longest, most = unit.items[item], len(request.tokens)
    return Size(longest, nodes / len(dataset.items))


def _encoded(requests: list[Any]) -> int:
    if isinstance(requests[0], Masked):
        return sum(len(request.tokens) * len(request.positions) for request in requests)
    return len(build_tree(requests))
