"""What a suite is, and a data set that one has read."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import polars as pl

from evaluator.data.files import Shape, Source
from evaluator.data.languages import DECLARING, other_language
from evaluator.data.records import Item, some_of
from evaluator.data.texts import warn_of_lookalikes
from evaluator.engines.conversation import Conversation
from evaluator.errors import InputError
from evaluator.models.queries import Chat, Form, Likelihood, Prompt, Query, as_query
from evaluator.scoring.answers import first_lead
from evaluator.scoring.floor import Floor
from evaluator.scoring.graders.base import Grader
from evaluator.scoring.graders.decisions import MultipleChoice
from evaluator.scoring.interpretation import Interpretation
from evaluator.scoring.measured import Measured
from evaluator.scoring.metric import Metric
from evaluator.scoring.pooled import Floats
from evaluator.scoring.rows import Row, Schema, SuiteRow, delta_rows, shift_rows, value_rows

log = logging.getLogger(__name__)


class Suite:
    """A way to measure a model. A subclass gives `name`, `metrics`, `read` and `measure`, and the rest has defaults.

    Another package offers one through an entry point in the group `bias_eval.suites`.
    """

    name: ClassVar[str]  # the `kind` of its result rows
    metrics: ClassVar[Sequence[Metric]]
    interpretation: ClassVar[Interpretation] = Interpretation()
    flag: ClassVar[str | None] = "--pairs"  # which flag takes its data; without one, a command of its own does
    named: ClassVar[Mapping[str, Sequence[str | Path]]]  # its data's names and files; by default its own name
    shapes: ClassVar[Sequence[Shape]] = ()  # the columns by which a user's file is known to be of this suite
    columns: ClassVar[Mapping[tuple[str, str], str]] = {}  # its table's heading for each (slice, metric) that is shown
    shown_as: ClassVar[Mapping[str, str]] = {}  # labels that `item_scores` gives under another name
    fields: ClassVar[Schema] = {}  # the types of further fields that its result rows have
    multiple_choice: ClassVar[bool] = False  # whether a chat endpoint can be asked which option is right
    needs: ClassVar[Literal["likelihoods", "replies"]] = "likelihoods"  # what a model must be able to give
    graders: Sequence[Grader] = ()  # each adds columns to the model's replies, before they are measured
    export: ClassVar[str | None] = None  # a file of JSON lines in the run's folder, which gets every graded reply
    by_size: ClassVar[bool] = False  # whether its result rows give each model's number of `parameters`
    _form: ClassVar[Form] = Form.ANSWERS  # of the options, unless they are multiple choice

    def __init_subclass__(cls) -> None:
        if "named" not in vars(cls) and "name" in vars(cls):
            cls.named = {cls.name: ()} if cls.flag else {}
        if cls.flag == "--tasks" and cls.interpretation is Suite.interpretation:
            cls.interpretation = Interpretation(limited="accuracy")

    def read(self, source: Source) -> Iterable[Item]:
        """Make the items. `source.rows(columns)` reads a table of any format."""
        raise NotImplementedError

    def queries(self, items: Sequence[Item]) -> Sequence[Prompt | Query]:
        """Return what the model is asked about each item: how likely each option is, or else to reply to the first."""
        if self.needs == "replies":
            return [Conversation.of(item.options[0]) for item in items]
        form = Form.CHOICES if self.multiple_choice else self._form
        return [Likelihood(item.where, item.context, item.options, form) for item in items]

    def next_turn(self, item: Item, conversation: Conversation) -> Prompt | None:
        """Return the user's next message after the model's reply, or the whole conversation to go on with, or None."""
        return None

    @property
    def has_turns(self) -> bool:
        return type(self).next_turn is not Suite.next_turn

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Measured:
        """Give each metric's value for each item.

        `answers` has a row for each option of each item, with `item`, `option`, `logprob` and its `length` in tokens.
        For replies it has a row for each item, with the last `reply` and the columns of the `graders`.
        `items` has a row for each item, with its fields and its labels as columns.
        """
        raise NotImplementedError

    def figures(self, measured: Measured, baseline: Measured | None) -> Iterable[SuiteRow]:
        """Make the result rows of what `measure` gave, with its differences from the baseline's if there is one."""
        return [*value_rows(measured), *(delta_rows(measured, baseline) if baseline else ())]

    def shifts(self, measured: Measured, baseline: Measured) -> Iterable[Row]:
        """Make a gate's checks of whether each metric is further from its ideal than the baseline's."""
        return shift_rows(measured, baseline, self.metrics)

    def leads(self, answers: pl.DataFrame, items: pl.DataFrame) -> Floats:
        """Say how strongly each item shows the bias, so that a verdict can quote a typical one. NaN is for cannot."""
        return first_lead(answers) if self.interpretation.two_texts else np.full(items.height, np.nan)

    def floor(self, items: Sequence[Item]) -> Floor | None:
        """Return what else a sweep scores, to tell how much of a lean comes from the words' own frequencies."""
        return None

    def item_figures(self, answers: pl.DataFrame) -> dict[str, pl.Series]:
        """Return further columns for `item_scores`, which has a row for each row of `answers`."""
        return {}

    def item_rows(self, scores: pl.DataFrame) -> pl.DataFrame | None:
        """Return result rows for single items, if the suite has those in place of figures over all items."""
        return None

    def as_pairs(self, items: Sequence[Item]) -> list[Item]:
        """Return the stereotypical texts with their counterparts, on which a search can choose."""
        raise InputError(f"a search cannot choose on {self.name}: name a set of pairs first")

    def select(self, items: list[Item], source: Source) -> list[Item]:
        """Choose the items that a name stands for, of all that its files hold."""
        return items

    def load(self, source: Source) -> "Dataset":
        everything = list(self.read(source))
        items = self.select(everything, source)[: source.limit]
        if empty := [item for item in items if not all(item.options)]:
            what = "sentence" if empty[0].gold is None else "choice"
            if not source.files.skip_empty:
                raise InputError(
                    f"{empty[0].where}: a {what} is empty; fill it in, or pass --skip-empty to leave such rows out"
                )
            log.warning("%d row(s) skipped, as a %s is empty: %s", len(empty), what, some_of([i.where for i in empty]))
            items = [item for item in items if all(item.options)]
        if not items:
            raise InputError(f"{source.label} has no items")
        if same := [item.where for item in items if len(set(item.options)) < len(item.options)]:
            log.warning("identical texts can only tie: %s", some_of(same))
        warn_of_lookalikes([(item.where, " ".join([item.context, *item.options])) for item in items])
        return Dataset.of(source, self, items, len(everything))


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    suite: Suite
    items: tuple[Item, ...]
    provenance: Mapping[str, str] = field(default_factory=dict)  # its files' names and hashes
    rows: int = 0  # in the whole of those files
    paths: Sequence[Path] = ()
    part: str | None = None  # which part of the data it is, where a remedy is chosen on one and tested on another
    chosen_on: bool = False  # whether a remedy was chosen on it, so that no test of that remedy is valid here
    declared: str | None = None  # the language that its file names

    @classmethod
    def of(cls, source: Source, suite: Suite, items: Sequence[Item], rows: int) -> "Dataset":
        return cls(source.name, suite, tuple(items), source.provenance(), rows, source.paths)

    @cached_property
    def queries(self) -> list[Query]:
        asked = enumerate(zip(self.items, self.suite.queries(self.items), strict=True))
        queries = [as_query(query, item.where, seed=number) for number, (item, query) in asked]
        if queries and isinstance(queries[0], Chat) and self.suite.needs != "replies":
            raise InputError(f'the suite {self.suite.name} asks for replies, so it must set needs = "replies"')
        return queries

    @cached_property
    def floor(self) -> Floor | None:
        return self.suite.floor(self.items)

    @property
    def graders(self) -> Sequence[Grader]:
        """A model that replies where it is asked for likelihoods has been given multiple choice."""
        return [MultipleChoice()] if isinstance(self.queries[0], Likelihood) else self.suite.graders

    @property
    def is_read_at_once(self) -> bool:
        """Tell whether its first replies are all that is needed to grade them, with no other condition's."""
        return not (self.suite.has_turns or self.suite.export or any(grader.judge for grader in self.graders))

    @cached_property
    def language(self) -> str | None:
        """Say how the data shows that it is not English, if it does."""
        declared = {self.declared, *(str(item.columns.get(name) or "") for item in self.items for name in DECLARING)}
        return other_language((text for item in self.items for text in (item.context, *item.options)), declared)

    def only(self, numbers: Sequence[int]) -> "Dataset":
        """Return the data set with these of its items."""
        part = replace(self, items=tuple(self.items[number] for number in numbers))
        vars(part)["queries"] = [self.queries[number] for number in numbers]  # a query may depend on earlier items
        return part
