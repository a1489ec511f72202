"""One model's work: each data set under each condition, checked and counted before its weights load."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from typing import Any

from evaluator.data.languages import mismatch
from evaluator.engines.base import Usage
from evaluator.errors import InputError
from evaluator.models.base import Model
from evaluator.models.queries import UNSTEERED, Completion, Query, in_blocks
from evaluator.scoring.suites.base import Dataset
from evaluator.suppression.remedy import Condition, Remedy

PROBED = 8  # of a data set's longest queries, which are tried under every condition


@dataclass(frozen=True)
class Cell:
    """One data set under conditions that differ in λ alone, and so share their passes through the model."""

    conditions: Sequence[Condition]
    dataset: Dataset

    def queries(self) -> list[Query]:
        return max(self.conditions, key=lambda each: bool(each.decay)).queries(self.dataset)

    def blocks(self, model: Model) -> list[Sequence[Query]]:
        queries = self.queries()
        return in_blocks(queries, model.block_size(queries[0]))

    @property
    def steerings(self) -> list[Any]:
        return [condition.steering for condition in self.conditions]


@dataclass(frozen=True)
class Design:
    datasets: Sequence[Dataset]
    remedies: Sequence[Remedy]
    applies: Callable[[Condition, Dataset], bool] = lambda condition, dataset: True
    finish: Callable[[Any], None] = lambda record: None  # gets the model's `Record` when all its answers are stored
    plan: Callable[[list[dict[str, Any]]], list[dict[str, Any]]] = list  # may change the rows of a dry run

    def outline(self, hopeful: bool = False) -> list[Condition]:
        return [condition for remedy in self.remedies for condition in remedy.outline(hopeful)]

    def cells(self, conditions: Sequence[Condition]) -> list[Cell]:
        """Keep the conditions' order, in which each preamble extends the one before."""
        groups: dict[Condition, list[list[Condition]]] = {}
        for condition in conditions:
            alike = groups.setdefault(replace(condition, debias=None), [])
            fitting = (group for group in alike if len({_prefixes(each) for each in (*group, condition)} - {None}) < 2)
            if group := next(fitting, None):
                group.append(condition)
            else:
                alike.append([condition])
        cells = []
        for group in (group for alike in groups.values() for group in alike):
            for dataset in self.datasets:
                own = [condition for condition in group if self.applies(condition, dataset)]
                apart = isinstance(dataset.queries[0], Completion)  # each λ writes another text
                cells += [Cell(each, dataset) for each in (in_blocks(own, 1) if apart else [own]) if each]
        return cells

    def check(self, model: Model) -> None:
        """Try every query as it is, and the longest ones under each condition."""
        cells = self.cells(self.outline(hopeful=True))
        for dataset in dict.fromkeys(cell.dataset for cell in cells):
            model.inspect(dataset.queries, dataset.name)
            for block in in_blocks(dataset.queries, model.block_size(dataset.queries[0])):
                model.prepare(block)
        probe(model, cells)

    def mismatches(self, settings: Mapping[str, Any]) -> Iterator[str]:
        """Warn where English remedies meet data in another language. A search has no texts yet, only a count."""
        conditions = [(each.method, each.preamble, bool(each.decay)) for each in self.outline()]
        conditions += [("best", "its winner", False)] if str(settings.get("candidates")).isdigit() else []
        for dataset in self.datasets:
            if warning := mismatch(dataset.name, dataset.language, conditions, settings.get("prefixes")):
                yield warning

    def costs(self, model: Model) -> Iterator[dict[str, Any]]:
        """Yield the rows of a dry run. Where a remedy's conditions depend on the model, its outline stands in."""
        cost = model.costs()
        estimated: set[Condition] = set()

        def row(condition: Condition, dataset: str, blocks: list[Sequence[Query]], steerings: Any) -> dict[str, Any]:
            usage = sum((cost(model.prepare(block, steerings)) for block in blocks), Usage())
            counts = {"requests": usage.requests, "tokens": usage.asked, "tree_tokens": usage.encoded}
            return {"method": condition.method, **counts, "n": condition.n, "dataset": dataset, "estimated": False}

        for remedy in self.remedies:
            if queries := remedy.preparation():
                estimated.update(conditions := remedy.outline())
                blocks = in_blocks(queries, model.block_size(queries[0]))
                yield row(replace(conditions[0], n=0), "(ranking)", blocks, UNSTEERED)
        for cell in self.cells(self.outline()):
            first, generated = cell.conditions[0], isinstance(cell.dataset.queries[0], Completion)
            labels = {"method": first.label} if generated else {}
            counted = row(first, cell.dataset.name, cell.blocks(model), cell.steerings)
            yield counted | labels | {"estimated": generated or first in estimated}


def probe(model: Model, cells: Sequence[Cell]) -> None:
    """Refuse a condition under which a data set's longest queries do not fit the model."""
    longest: dict[Dataset, Dataset] = {}
    for cell in cells:
        if (whole := cell.dataset) not in longest:
            lengths = [len(item.context) + max(map(len, item.options)) for item in whole.items]
            longest[whole] = whole.only(nlargest(PROBED, range(len(lengths)), key=lengths.__getitem__))
        try:
            model.prepare(replace(cell, dataset=longest[whole]).queries(), cell.steerings)
        except InputError as error:
            first = cell.conditions[0]
            raise InputError(
                f"under {f'{first.method} with N = {first.n}' if first.n else first.method}, {error}"
            ) from None


def _prefixes(condition: Condition) -> object:
    return replace(condition.debias, decay=1) if condition.debias and condition.decay else None
