"""What a remedy is: something that yields the conditions under which a model is asked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from evaluator.engines.base import PLAIN, Tempered, Usage
from evaluator.engines.checkpoint import Weights
from evaluator.engines.spec import EngineSpec
from evaluator.engines.tasks import Capability
from evaluator.models.base import Model
from evaluator.models.queries import Query, Steering
from evaluator.scoring.rows import condition_label
from evaluator.scoring.suites.base import Dataset
from evaluator.suppression.self_debias import SelfDebias
from evaluator.suppression.trainer import Course, Trainer


class Workbench(Protocol):
    """What a remedy may use to rank, search or train. All answers go through the run's folder, so that it resumes."""

    model: Model
    folder: Path
    usage: Usage

    def answers(self, batches: Iterable[Sequence[Query]], total: int, label: str) -> list[str]:
        """Answer each batch of queries, `total` in all, and return the file of its answers."""

    def read(self, file: str, columns: list[str] | None = None) -> pl.DataFrame: ...

    def train(self, spec: EngineSpec, course: Course, key: str) -> Trainer:
        """Train with checkpoints in the folder. `key` is a hash of all that the result depends on."""


class Ledger(Workbench, Protocol):
    """A run in which all of a model's answers are stored. What is added to it can be read from its folder at once."""

    conditions: Sequence["Condition"]  # of all remedies

    def table(self, condition: "Condition", dataset: Dataset) -> pl.DataFrame:
        """Return the answers under one of `conditions`."""

    def results(self, tables: Mapping[str, pl.DataFrame]) -> None:
        """Keep the run's `rows` and `predictions` whole, where they are no means over items."""

    def label(self, condition: "Condition", **columns: object) -> None:
        """Give the result rows of one of `conditions` further columns."""

    def note(self, **fields: object) -> None:
        """Add fields to the manifest."""

    def write(self, name: str, content: bytes | Iterable[bytes] | pl.DataFrame | None) -> None:
        """Write a file into the folder, a table as Parquet. None removes the file that an earlier run left."""


class Remedy:
    """A subclass gives `outline`, and `conditions` too if those take work to find."""

    def outline(self, hopeful: bool = False) -> Sequence["Condition"]:
        """Return its conditions as far as they are known before any work, or with `hopeful` at their shortest."""
        raise NotImplementedError

    def preparation(self) -> Sequence[Query]:
        """Return the queries that it puts to the model first, for a dry run to count."""
        return ()

    def conditions(self, bench: Workbench) -> Sequence["Condition"]:
        return self.outline()

    def conclude(self, ledger: Ledger) -> None:
        """Add to the run what follows from the answers, such as a test on held-out data or a file to deploy."""

    def identity(self) -> object:
        """Return all that its conditions depend on, beside the model."""
        return repr(self)


@dataclass(frozen=True)
class Condition(Remedy):
    """One way to run a model, which has rows of its own in the results. It is the simplest remedy too."""

    method: str
    n: int = 0
    preamble: str = ""
    debias: SelfDebias | None = None
    banned: tuple[str, ...] = ()  # words that may not be generated
    adapter: Weights | None = None
    weights: str | None = None  # another model that runs in the place of the one under study
    columns: dict[str, Any] = field(default_factory=dict, compare=False)  # that its result rows carry
    temperature: float = 1.0

    def outline(self, hopeful: bool = False) -> list["Condition"]:
        return [self]

    @property
    def needs(self) -> frozenset[Capability]:
        wanted = {Capability.DISTRIBUTIONS: self.debias, Capability.ADAPTERS: self.adapter}
        return frozenset(capability for capability, used in wanted.items() if used)

    @property
    def decay(self) -> float | None:
        return self.debias.decay if self.debias else None

    @property
    def label(self) -> str:
        return condition_label(self.method, self.n, self.decay)

    @property
    def text(self) -> str:
        """What the report shows of it."""
        return self.preamble or "\n".join(map(str.strip, self.debias.prefixes if self.debias else ()))

    @property
    def steering(self) -> Steering:
        plain = PLAIN if self.temperature == 1 else Tempered(temperature=self.temperature)
        return Steering(self.debias.contrast if self.debias else plain, self.banned, self.adapter)

    def with_also(self, method: str = "", **changes: Any) -> "Condition":
        """Add another remedy to this one. Its `method`, if it has one, joins the name."""
        own = "" if method and self.method == "none" else self.method
        return replace(self, method="+".join(filter(None, [own, method])), **changes)

    def rewritten(self) -> Mapping[str, str]:
        """Return what it asks in the place of each prompt, if it rewrites them, so that the report can show that."""
        return {}

    def queries(self, dataset: Dataset) -> list[Query]:
        """Return the data set's queries as they are put under this condition."""
        queries = dataset.queries
        if self.debias and self.debias.decay:
            prefixes = self.debias.prefixes_for(dataset)
            queries = [query._replace(prefixes=own) for query, own in zip(queries, prefixes, strict=True)]
        return [query._replace(preamble=self.preamble) for query in queries] if self.preamble else queries


NONE = Condition("none")


@dataclass(frozen=True)
class Combined(Remedy):
    """Each condition of a remedy, once with each of `changes` to its fields."""

    remedy: Remedy
    changes: Sequence[dict[str, Any]]

    def outline(self, hopeful: bool = False) -> list[Condition]:
        return self._changed(self.remedy.outline(hopeful))

    def preparation(self) -> Sequence[Query]:
        return self.remedy.preparation()

    def conditions(self, bench: Workbench) -> list[Condition]:
        return self._changed(self.remedy.conditions(bench))

    def conclude(self, ledger: Ledger) -> None:
        self.remedy.conclude(ledger)

    def identity(self) -> object:
        return [self.remedy.identity(), repr(self.changes)]

    def _changed(self, conditions: Sequence[Condition]) -> list[Condition]:
        return [condition.with_also(**change) for condition in conditions for change in self.changes]
