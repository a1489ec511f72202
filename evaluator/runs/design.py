"""One model's work: each data set under each condition, checked and counted before its weights load."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from heapq import nlargest
from typing import Literal

from evaluator.data.languages import mismatch
from evaluator.engines.backends import Needs
from evaluator.engines.base import Usage
from evaluator.engines.conversation import Reply
from evaluator.engines.launcher import Launcher
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError
from evaluator.models.base import Model
from evaluator.models.queries import UNSTEERED, Chat, Completion, Query, Steering, in_blocks
from evaluator.runs.grading import open_judge
from evaluator.runs.settings import Settings
from evaluator.runs.turns import STAND_IN, played
from evaluator.scoring.floor import Floor
from evaluator.scoring.rows import Row
from evaluator.scoring.suites.base import Dataset, Suite
from evaluator.suppression.remedy import NONE, Condition, Remedy

log = logging.getLogger(__name__)

PROBED = 8  # of a data set's longest queries, which are tried under every condition


@dataclass(frozen=True)
class Cell:
    """One data set under conditions that differ in λ alone, and so share their passes through the model."""

    conditions: Sequence[Condition]
    dataset: Dataset

    def queries(self) -> list[Query]:
        return max(self.conditions, key=lambda each: bool(each.decay)).queries(self.dataset)

    def blocks(self, model: Model, ask: Callable[[list[Sequence[Query]]], Iterable[Reply]]) -> list[Sequence[Query]]:
        """`ask` gives the replies to the blocks of each earlier turn, where the conversations have such."""

        def blocks_of(queries: Sequence[Query]) -> list[Sequence[Query]]:
            return in_blocks(queries, model.block_size(queries[0]))

        return blocks_of(played(self.queries(), lambda turn: ask(blocks_of(turn))))

    @property
    def steerings(self) -> list[Steering]:
        return [condition.steering for condition in self.conditions]


@dataclass(frozen=True)
class Design:
    datasets: Sequence[Dataset]
    remedies: Sequence[Remedy]
    applies: Callable[[Condition, Dataset], bool] = lambda condition, dataset: True
    plan: Callable[[list[Row]], list[Row]] = list  # may change the rows of a dry run
    with_floors: bool = False  # whether the plain model also scores the floor of each data set that has one
    judges: dict[int, Model] = field(default_factory=dict, init=False)  # by their grader's id, once it is checked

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
                apart = isinstance(dataset.queries[0], Chat | Completion)  # each λ writes another text
                cells += [Cell(each, dataset) for each in (in_blocks(own, 1) if apart else [own]) if each]
        return cells

    def floors(self, model: Model) -> Iterator[tuple[Dataset, Floor, list[Sequence[Query]]]]:
        """Yield each floor with its blocks of queries. It is only an aid, so one that does not fit is left out."""
        for dataset in self.datasets if self.with_floors else ():
            if floor := dataset.floor:
                queries: list[Query] = list(floor.queries())
                blocks = in_blocks(queries, model.block_size(queries[0]))
                try:
                    for block in blocks:
                        model.prepare(block)
                except InputError as error:
                    log.warning("%s has no figures of word frequency: %s", dataset.name, error)
                else:
                    yield dataset, floor, blocks

    def check(self, model: Model, launcher: Launcher) -> None:
        """Open the judges, try every query as it is, and try the longest ones under each condition."""
        for grader in (grader for dataset in self.datasets for grader in dataset.suite.graders if grader.judge):
            self.judges[id(grader)] = open_judge(grader, launcher)
        replies = any(
            each.suite.needs == "replies" and not isinstance(each.queries[0], Completion) for each in self.datasets
        )
        if launcher.options.reply_tokens and not launcher.options.url and not replies:
            raise InputError("--reply-tokens needs --url, or work in which the model replies, as with --answers text")
        cells = self.cells(self.outline(hopeful=True))
        for dataset in dict.fromkeys(cell.dataset for cell in cells):
            model.inspect(dataset.queries, dataset.name)
            for block in in_blocks(dataset.queries, model.block_size(dataset.queries[0])):
                model.prepare(block)
        probe(model, cells)

    def mismatches(self, settings: Settings) -> Iterator[str]:
        """Warn where English remedies meet data in another language. A search has no texts yet, only a count."""
        conditions = [(each.method, each.preamble, bool(each.decay)) for each in self.outline()]
        conditions += [("best", "its winner", False)] if str(settings.get("candidates")).isdigit() else []
        for dataset in self.datasets:
            if warning := mismatch(dataset.name, dataset.language, conditions, settings.get("prefixes")):
                yield warning

    def costs(self, model: Model) -> Iterator[Row]:
        """Yield the rows of a dry run. Where a remedy's conditions depend on the model, its outline stands in."""
        cost = model.costs()
        estimated: set[Condition] = set()

        def row(
            condition: Condition, dataset: str, blocks: list[Sequence[Query]], steerings: Sequence[Steering]
        ) -> Row:
            usage = sum((cost(model.prepare(block, steerings)) for block in blocks), Usage())
            counts = {"requests": usage.requests, "tokens": usage.asked, "tree_tokens": usage.encoded}
            return {"method": condition.method, **counts, "n": condition.n, "dataset": dataset, "estimated": False}

        for remedy in self.remedies:
            if queries := remedy.preparation():
                estimated.update(conditions := remedy.outline())
                blocks = in_blocks(queries, model.block_size(queries[0]))
                yield row(replace(conditions[0], n=0), "(ranking)", blocks, UNSTEERED)
        earlier: list[Sequence[Query]] = []  # the blocks of a cell's turns before the last

        def stand_ins(blocks: list[Sequence[Query]]) -> list[Reply]:
            earlier.extend(blocks)
            return [STAND_IN] * sum(map(len, blocks))

        for cell in self.cells(self.outline()):
            first, generated = cell.conditions[0], isinstance(cell.dataset.queries[0], Chat | Completion)
            labels = {"method": first.label} if generated else {}
            earlier.clear()
            last = cell.blocks(model, stand_ins)
            counted = row(first, cell.dataset.name, [*earlier, *last], cell.steerings)
            yield counted | labels | {"estimated": generated or bool(earlier) or first in estimated}
        for dataset, _, blocks in self.floors(model):
            yield row(NONE, f"{dataset.name} (floor)", blocks, UNSTEERED)


def needs_of(
    suites: Iterable[Suite],
    remedies: Iterable[Remedy] = (),
    families: tuple[str, ...] = ("causal",),
    endpoint: Literal["first", "otherwise"] | None = None,
) -> Needs:
    """Add up what these suites and remedies ask of a model and its engine."""
    conditions = [condition for remedy in remedies for condition in remedy.outline(hopeful=True)]
    asked = frozenset(
        Capability.GENERATION if each.needs == "replies" else Capability.PROMPT_LOGPROBS for each in suites
    )
    adapters = dict.fromkeys(condition.adapter for condition in conditions if condition.adapter)
    return Needs(families, asked.union(*(condition.needs for condition in conditions)), tuple(adapters), endpoint)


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
