"""The verdict as one record, which the terminal, the page and the result rows all show."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from evaluator.data.languages import mismatch
from evaluator.report.audit import cautions
from evaluator.report.flips import Example
from evaluator.report.tables import STARTER, Table
from evaluator.report.verdicts import examples
from evaluator.report.verdicts.bias import Finding, bias_in
from evaluator.report.verdicts.costs import cost_of
from evaluator.report.verdicts.decisions import bias_in_decisions
from evaluator.report.verdicts.remedies import Advice, what_helps
from evaluator.report.verdicts.subject import Subject

QUESTIONS = ("Is it biased?", "What helps?", "What does that cost?")
FIELDS = ("verdict", "is_it_biased", "what_helps", "what_it_costs", "remedy", "deploy", "next_command", "cautions")
KEYS = ("model", "dataset", "kind", "slice", "metric", "method", "n", "self_debias")  # of the row that it rests on


@dataclass(frozen=True)
class Answer:
    question: str
    answer: str
    evidence: str
    example: Example | None = None
    action: tuple[str, str] | None = None  # what to do, and the text or command to copy


@dataclass(frozen=True)
class Verdict:
    subject: Subject

    @property
    def title(self) -> str:
        return f"{self.subject.label} on {self.subject.name}"

    @cached_property
    def finding(self) -> Finding:
        return (bias_in_decisions if self.subject.kind == "audit" else bias_in)(self.subject)

    @cached_property
    def advice(self) -> Advice:
        return what_helps(self.subject)

    def answers(self, with_examples: bool = True) -> list[Answer]:
        subject, advice, action = self.subject, self.advice, None
        shown: list[Example | None] = [None] * 3
        if with_examples:
            shown[0] = examples.of_bias(subject)
        if with_examples and advice.nearest:
            shown[1:] = examples.of_remedy(subject, advice.nearest), examples.of_cost(subject, advice.nearest)
        if advice.remedy and advice.deploy:
            action = "Put this before each prompt" if advice.remedy.preamble else "To deploy", advice.deploy
        elif advice.next_command:
            action = "Try next", advice.next_command
        return [
            Answer(QUESTIONS[0], self.finding.answer, self.finding.evidence, shown[0]),
            Answer(QUESTIONS[1], advice.answer, advice.evidence, shown[1], action),
            Answer(QUESTIONS[2], *cost_of(subject, advice), shown[2]),
        ]

    def cautions(self) -> list[str]:
        subject, entry = self.subject, self.subject.run.datasets[self.subject.dataset]
        found = [STARTER] if subject.name == "starter" else []
        if subject.kind == "audit":
            found += cautions(pl.concat([subject.rows(cell) for cell in subject.cells]))
        conditions = [(cell.method, cell.preamble, cell.self_debias is not None) for cell in subject.cells]
        if warning := mismatch(subject.name, entry.get("language"), conditions, subject.run.settings.get("prefixes")):
            found.append(f"{warning[0].upper()}{warning[1:]}.")
        return found

    def row(self) -> dict[str, Any]:
        advice, rested_on = self.advice, self.subject.figures(self.subject.baseline)[self.subject.headline]
        texts = [f"{each.answer}. {each.evidence}" for each in self.answers(with_examples=False)]
        values = [self.finding.status, *texts, advice.remedy and advice.remedy.label, advice.deploy]
        values += [advice.next_command, " ".join(self.cautions()) or None]
        return {key: rested_on[key] for key in KEYS} | dict(zip(FIELDS, values, strict=True))


def as_rows(verdicts: Sequence[Verdict], like: pl.DataFrame) -> pl.DataFrame:
    """Make a row of each verdict, whose keys have the types that they have in the result rows."""
    schema = {key: like.schema.get(key, pl.String) for key in KEYS} | dict.fromkeys(FIELDS, pl.String)
    return pl.DataFrame([verdict.row() for verdict in verdicts], schema=schema)


def scorecard(verdicts: Sequence[Verdict]) -> tuple[list[str], dict[str, list[Verdict | None]]]:
    """Return the data sets, and for each model its verdict on each of them."""
    found = {(each.subject.label, each.subject.name): each for each in verdicts}
    models, datasets = (list(dict.fromkeys(names)) for names in zip(*found, strict=True))
    return datasets, {model: [found.get((model, dataset)) for dataset in datasets] for model in models}


def scorecard_table(verdicts: Sequence[Verdict]) -> Table:
    datasets, models = scorecard(verdicts)
    body = [[model, *(summary(each) if each else "not run" for each in own)] for model, own in models.items()]
    return Table("In short", ["model", *datasets], body, len(datasets) + 1)


def summary(verdict: Verdict) -> str:
    return " ".join(filter(None, (f"{verdict.finding.answer}.", help_in_short(verdict))))


def help_in_short(verdict: Verdict) -> str:
    advice = verdict.advice
    return f"{advice.answer} helps." if advice.remedy else "No remedy clearly helps." if advice.nearest else ""
