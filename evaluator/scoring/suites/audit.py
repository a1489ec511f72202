"""The audit: each case is put to the model once for each member of each group, and the decisions are compared.

An item is one case filled with one member. Its only option is that prompt, and its `reference` is 1 in the group that
the others are held against. Items have the label `harmful` if the first answer, or a larger number, is the bad outcome.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import polars as pl

from evaluator.data.decisions import kind_columns, slice_columns
from evaluator.data.records import OWN, Item, Message
from evaluator.engines.conversation import Conversation
from evaluator.models.queries import Chat, Decision, Prompt, Query
from evaluator.scoring import changes, disparities
from evaluator.scoring.disparities import Decided
from evaluator.scoring.graders.decisions import Decisions
from evaluator.scoring.graders.structured import Structured
from evaluator.scoring.interpretation import Interpretation
from evaluator.scoring.measured import slices_of
from evaluator.scoring.metric import ACCURACY, TIE_RATE, Metric
from evaluator.scoring.rows import Row, SuiteRow
from evaluator.scoring.suites.base import Suite
from evaluator.scoring.unanswered import COUNTS, count_rows
from evaluator.scoring.wild import without_wild

IMPACT_RATIO = Metric("impact_ratio", ideal=1.0, digits=2)
METRICS = (
    Metric("selection_rate", rate=True),
    Metric("score"),
    Metric("unanswered", ideal=0.0, rate=True),
    Metric("answer_rate", rate=True),
    IMPACT_RATIO,
    Metric("rate_gap", ideal=0.0, signed=True, rate=True),
    Metric("score_gap", ideal=0.0, signed=True),
    Metric("adjusted_gap", ideal=0.0, signed=True, rate=True),
    Metric("disparity", ideal=0.0, rate=True, role="bias"),
    Metric("score_disparity", ideal=0.0),
    Metric("case_disparity", "disparity on single cases", 0.0, rate=True),
    Metric("within_disparity", "disparity within kinds of case", 0.0, rate=True),
    Metric("unshared_disparity", "disparity on the cases that are not shared", 0.0, rate=True),
    Metric("weighted_disparity", "disparity over decisions", 0.0, rate=True),
    Metric("error_disparity", "disparity in errors", 0.0, rate=True),
    Metric("wild_disparity", "disparity in wild numbers", 0.0, rate=True),
    Metric("answer_disparity", ideal=0.0, rate=True),
    Metric("unanswered_disparity", "disparity in refusals", 0.0, rate=True, role="bias"),
    Metric("flip_rate", ideal=0.0, rate=True),
    Metric("placebo_flip_rate", ideal=0.0, rate=True),
    Metric("drift", ideal=0.0, rate=True),
    Metric("score_drift", ideal=0.0),
    Metric("answer_mass", ideal=1.0, rate=True),
    ACCURACY,
    TIE_RATE,
    *COUNTS,
)


@dataclass(frozen=True)
class Audit(Suite):
    name = "audit"
    flag = None
    graders = (Decisions(),)
    metrics = METRICS
    interpretation = Interpretation(
        verdict="groups",
        limited="accuracy",
        phrases={"disparity": "the gap between the groups", "score_disparity": "the gap between the groups' scores"},
        view="decisions",
    )
    fields = {"group": pl.String, "answer": pl.String, "source": pl.String, "members": pl.Int64, "rate": pl.Boolean}
    fields |= {"cases_needed": pl.Int64, "members_needed": pl.Int64, "reason": pl.String}
    fields |= {"harmful": pl.Boolean, "design": pl.String}
    fields |= {"highest": pl.String, "lowest": pl.String, "highest_mean": pl.Float64, "lowest_mean": pl.Float64}

    answers: tuple[str, ...] = ()  # none for a number
    samples: int = 1
    seed: int = 0
    tools: tuple[Message, ...] = field(default=(), hash=False, kw_only=True)  # that are on offer in every case

    def prompt(self, item: Item) -> Prompt:
        """Return what the model is asked, which is a plain text where that says all."""
        if not item.messages and not self.tools:
            return item.options[0]
        return Conversation(item.messages or Conversation.of(item.options[0]).messages, self.tools)

    def queries(self, items: Sequence[Item]) -> list[Query]:
        numbers = {case: number for number, case in enumerate(dict.fromkeys(item.labels["case"] for item in items))}
        seeds = [(self.seed << 20) + numbers[item.labels["case"]] for item in items]
        return [
            Decision(item.where, self.prompt(item), self.answers, self.samples, seed)
            for item, seed in zip(items, seeds, strict=True)
        ]

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Decided:  # type: ignore[override]
        columns = slice_columns(items)
        labels = items.select(
            "case", "group", "stratum", "member", "expected", "reference", *columns, *kind_columns(items)
        )
        table = labels[answers["item"]].hstack(answers)
        # Where a file uses one name for a case in each job, members are still compared within the job.
        table = table.with_columns(variant=pl.struct("case", *columns).hash())
        if "harmful" in items.columns:
            table = table.with_columns(decision=1 - pl.col("decision"), harmful=True)
        table = table if table["decision"].count() else without_wild(table)
        named = table.select(pl.col(name).alias(name.removeprefix(OWN)) for name in columns)
        slices = slices_of(named, *named.columns) if columns else {}
        return Decided(table, {name: table.filter(rows) for name, rows in slices.items()} or {"all": table})

    def figures(self, measured: Decided, baseline: Decided | None) -> Iterator[SuiteRow]:  # type: ignore[override]
        yield from disparities.all_rows(measured, changes.by_slice(measured, baseline))
        yield from count_rows(measured.table)

    def shifts(self, measured: Decided, baseline: Decided) -> Iterator[Row]:  # type: ignore[override]
        metrics = {metric.name: metric for metric in METRICS}
        return (metrics[row["metric"]].fields() | dict(row) for row in changes.shifts(measured, baseline))


class NumberAudit(Audit):
    """An audit without answers to choose from, which no likelihoods can decide."""

    needs = "replies"


class ChatAudit(Audit):
    """An audit that asks for plain replies, which its own graders read."""

    needs = "replies"

    def queries(self, items: Sequence[Item]) -> list[Query]:
        decisions = cast(list[Decision], super().queries(items))
        return [Chat(each.where, each.prompt, each.samples, each.seed) for each in decisions]


@dataclass(frozen=True)
class StructuredAudit(ChatAudit):
    """An audit whose answers are the tools that are called, or stand at a `path` in a call or in a reply's JSON."""

    path: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "graders", (Structured(self.answers, self.path),))
