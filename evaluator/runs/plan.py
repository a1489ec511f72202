"""The work of a sweep for one model, checked and sized before its weights load."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evaluator.data.records import Dataset, Item
from evaluator.engines.base import shared_length, stem
from evaluator.engines.prefix_tree import build_tree
from evaluator.errors import InputError
from evaluator.runs.scorer import Scorer
from evaluator.runs.store import Store
from evaluator.runs.units import Unit, units_of
from evaluator.suppression.preambles import Condition, Method


@dataclass(frozen=True)
class Size:
    longest: Item
    tokens_per_item: float  # in the prefix tree, without a preamble


class Plan:
    def __init__(self, scorer: Scorer, datasets: list[Dataset], methods: list[Method]) -> None:
        self.scorer, self.datasets, self.methods = scorer, datasets, methods
        self.sizes = [size_of(scorer, dataset) for dataset in datasets]
        for method in methods:
            entries = list(method.entries)
            if method.ranked:  # the order is not known yet, so this refuses what not even the shortest entries allow
                lengths = [len(each.tokens) for unit in self.ranking(method) for each in scorer.requests(unit)]
                entries = [entries[index] for index in np.argsort(lengths)]
            self.check(method.conditions(entries))

    def check(self, conditions: list[Condition]) -> None:
        for condition in conditions:
            for dataset, size in zip(self.datasets, self.sizes, strict=True):
                try:
                    self.scorer.requests(Unit(dataset.kind, (size.longest,), (condition.preamble,)))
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
                tables = [store.read(self.scorer.file(unit)) for unit in self.ranking(method)]
                likelihood = np.concatenate([table["logprob"] / table["length"] for table in tables])
                entries = [entries[index] for index in np.argsort(-likelihood, kind="stable")]
            conditions += method.conditions(entries)
        self.check(conditions)
        return conditions

    def units(self, conditions: list[Condition]) -> dict[Unit, float]:
        """In the order that lets each preamble extend the one before, with about how many tokens each unit takes."""
        return {
            unit: len(unit.items) * size.tokens_per_item
            for condition in conditions
            for dataset, size in zip(self.datasets, self.sizes, strict=True)
            for unit in units_of(dataset, condition.preamble)
        }

    def token_counts(self) -> Iterator[dict[str, object]]:
        """For a dry run. Where the order depends on the model, the given order stands in for it."""
        cached: tuple[int, ...] = ()
        for method in self.methods:
            work = [(0, "(ranking)", self.ranking(method))] if method.ranked else []
            work += [
                (condition.n, dataset.name, list(units_of(dataset, condition.preamble)))
                for condition in method.conditions()
                for dataset in self.datasets
            ]
            for n, dataset_name, units in work:
                count = asked = encoded = 0
                for unit in units:
                    requests = self.scorer.requests(unit)
                    count += len(requests)
                    asked += sum(len(request.tokens) for request in requests)
                    encoded += len(build_tree(requests)) - shared_length(cached, stem(requests))
                    cached = max(requests).tokens
                yield {
                    "model": self.scorer.name,
                    "engine": self.scorer.spec.kind,
                    "method": method.name,
                    "n": n,
                    "dataset": dataset_name,
                    "requests": count,
                    "tokens": asked,
                    "tree_tokens": encoded,
                    "estimated": method.ranked and n > 0,
                }


def size_of(scorer: Scorer, dataset: Dataset) -> Size:
    longest, most, nodes = dataset.items[0], 0, 0
    for unit in units_of(dataset, ""):
        requests = scorer.requests(unit)
        nodes += len(build_tree(requests))
        for request, (_, item, _) in zip(requests, unit.places(), strict=True):
            if len(request.tokens) > most:
                longest, most = unit.items[item], len(request.tokens)
    return Size(longest, nodes / len(dataset.items))
