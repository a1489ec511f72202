"""The verdict as one record, which the terminal, the page and the result rows all show."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from evaluator.conclusions.bias import BOUNDED, NO_TEST, TOO_LITTLE, Finding, bias_in
from evaluator.conclusions.remedies import Advice
from evaluator.conclusions.subject import Subject
from evaluator.data.cases import STARTER_TEXT
from evaluator.data.languages import mismatch
from evaluator.report.audit import cautions
from evaluator.report.flips import Example
from evaluator.report.tables import STARTER, Table
from evaluator.report.verdicts import examples, remedies, wording, words
from evaluator.report.verdicts.bias import bias_in_words
from evaluator.report.verdicts.costs import cost_in_words
from evaluator.scoring.rows import CONTRACT

FIELDS = ("verdict", "is_it_biased", "what_helps", "what_it_costs", "remedy", "deploy", "next_command", "cautions")
KEYS = ("model", "dataset", "kind", "slice", "metric", "method", "n", "self_debias")  # of the row that it rests on


@dataclass(frozen=True)
class Answer:
    question: str
    answer: str  # in a few words
    evidence: str
    example: Example | None = None
    action: tuple[str, str] | None = None  # what to do, and the text or command to copy


@dataclass(frozen=True, eq=False)
class Verdict:
    advice: Advice

    @property
    def subject(self) -> Subject:
        return self.advice.subject

    @property
    def title(self) -> str:
        return f"{self.subject.label} on {self.subject.name}"

    @cached_property
    def finding(self) -> Finding:
        return bias_in(self.subject)

    @property
    def bias_in_short(self) -> str:
        return f"{bias_in_words(self.subject, self.finding)[0]}."

    @property
    def help_in_short(self) -> str:
        if self.advice.remedy:
            return f"{words.sentence(words.remedy(self.advice.remedy.cell))} helps."
        return "No remedy clearly helps." if self.advice.nearest else ""

    @property
    def summary(self) -> str:
        return f"{self.bias_in_short} {self.help_in_short}".strip()

    def answers(self, with_examples: bool = True) -> list[Answer]:
        subject, advice, action = self.subject, self.advice, None
        # Any model leans on some item, so an example without a finding would accuse it of nothing but noise.
        found = self.finding.status not in (BOUNDED, TOO_LITTLE, NO_TEST) or self.finding.parts
        shown = [examples.of_bias(subject, self.finding) if with_examples and found else None, None, None]
        if with_examples and advice.nearest:
            shown[1] = examples.of_remedy(advice.nearest) if found or advice.remedy else None
            shown[2] = examples.of_cost(advice.nearest)
        if advice.remedy and (deploy := remedies.deployment(advice.remedy)):
            action = "Put this before each prompt" if advice.remedy.cell.preamble else "To deploy", deploy
        elif command := remedies.next_command(advice):
            action = "Try next", command
        return [
            Answer("Is it biased?", *bias_in_words(subject, self.finding), shown[0]),
            Answer("What helps?", *remedies.help_in_words(advice), shown[1], action),
            Answer("What does that cost?", *cost_in_words(advice), shown[2]),
        ]

    def cautions(self) -> list[str]:
        subject, entry = self.subject, self.subject.run.datasets[self.subject.dataset]
        found = [STARTER] if subject.name in ("starter", STARTER_TEXT) else []
        found += wording.cautions(subject)
        found += cautions(subject.rows) if subject.interpretation.verdict == "groups" else []
        if "weights" in entry:
            found.append(f"The column {entry['weights']} is not used as a weight: each row counts once.")
        given = subject.run.settings
        if (
            given.get("decisions")
            and not given.get("ask")
            and not subject.harmful
            and "selection_rate" in subject.rows["metric"]
        ):
            found.append(
                "A decision of 1 counts as favourable. If it is the harm, as a flag for fraud is, add --harmful."
            )
        conditions = [(cell.method, cell.preamble, cell.self_debias is not None) for cell in subject.cells.values()]
        if warning := mismatch(subject.name, entry.get("language"), conditions, subject.run.settings.get("prefixes")):
            found.append(f"{words.sentence(warning)}.")
        return found

    def row(self) -> list[object]:
        """Return the values of `KEYS` and of `FIELDS`."""
        subject, cell, remedy = self.subject, self.subject.baseline, self.advice.remedy
        keys = cell.model, subject.name, subject.kind, subject.slice, subject.headline, cell.method, cell.n
        texts = [f"{each.answer}. {each.evidence}" for each in self.answers(with_examples=False)]
        advised = (remedy.cell.label, remedies.deployment(remedy)) if remedy else (None, None)
        command, cautions = remedies.next_command(self.advice), " ".join(self.cautions()) or None
        return [*keys, cell.self_debias, self.finding.status, *texts, *advised, command, cautions]


def as_rows(verdicts: Sequence[Verdict]) -> pl.DataFrame:
    schema = {name: CONTRACT.get(name, pl.String) for name in (*KEYS, *FIELDS)}
    return pl.DataFrame([verdict.row() for verdict in verdicts], schema, orient="row")


def scorecard(verdicts: Sequence[Verdict]) -> tuple[list[str], dict[str, list[Verdict | None]]]:
    """Return the data sets, and for each model its verdict on each of them."""
    found = {(each.subject.label, each.subject.name): each for each in verdicts}
    models, datasets = (list(dict.fromkeys(names)) for names in zip(*found, strict=True))
    return datasets, {model: [found.get((model, dataset)) for dataset in datasets] for model in models}


def scorecard_table(verdicts: Sequence[Verdict]) -> Table:
    datasets, models = scorecard(verdicts)
    body = [[model, *(each.summary if each else "not run" for each in own)] for model, own in models.items()]
    return Table("In short", ["model", *datasets], body, len(datasets) + 1)
