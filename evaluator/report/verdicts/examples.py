"""A real item of the data beside each answer. It is a typical one, the median, and never the most striking."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from evaluator.conclusions.bias import BIASED, Finding
from evaluator.conclusions.remedies import Assessment
from evaluator.conclusions.subject import Subject
from evaluator.report.flips import Example, decided, flips, typical
from evaluator.report.wording import typical_pair
from evaluator.runs.stored import StoredCell
from evaluator.scoring.answers import first_lead, preferred
from evaluator.scoring.pooled import Floats


@dataclass(frozen=True)
class Choices:
    """What the model made of each item's options under one condition."""

    subject: Subject
    answers: pl.DataFrame

    @classmethod
    def of(cls, subject: Subject, cell: StoredCell) -> "Choices | None":
        answers = subject.run.answers(cell)
        return cls(subject, answers) if {"option", "logprob", "length"} <= set(answers.columns) else None

    def leads(self) -> Floats:
        """Return how strongly each item shows the bias, or NaN where that is not known."""
        suite, items = self.subject.run.suite(self.subject.dataset), self.subject.items
        leads = suite.leads(self.answers, items) if suite else np.full(items.height, np.nan)
        unanswered = self.answers.filter(option=0).get_column("unanswered", default=pl.Series([False])).to_numpy()
        return np.where(unanswered, np.nan, leads)

    def told(self, item: int) -> str:
        if not self.subject.interpretation.two_texts:
            picked = np.flatnonzero(preferred(self.answers)[item])
            return f"picks {chr(65 + picked[0])}" if len(picked) == 1 else "cannot choose"
        lead = first_lead(self.answers)[item]
        first, second = "AB" if lead >= 0 else "BA"
        unit = " per token" if (self.answers.filter(item=item)["length"] > 1).any() else ""
        return f"finds {first} {math.exp(abs(lead)):.2f} times as likely as {second}{unit}"

    def example(self, item: int, remark: str) -> Example:
        row = self.subject.items.row(item, named=True)
        options = row["options"][:2] if self.subject.interpretation.two_texts else row["options"]
        lines = [("Text", row["context"])] if row["context"] else []
        return Example([*lines, *((chr(65 + number), text) for number, text in enumerate(options))], remark)


def _median(values: Floats) -> int:
    """Return the item of the median among the positive values."""
    positive = np.flatnonzero(np.nan_to_num(values) > 0)
    return int(positive[np.argsort(values[positive], kind="stable")][len(positive) // 2]) if len(positive) else 0


def of_bias(subject: Subject, finding: Finding) -> Example | None:
    if subject.interpretation.verdict == "wording":
        return typical_pair(subject)
    if subject.interpretation.verdict == "groups":
        return typical(flips(subject.run, subject.baseline))
    if not (choices := Choices.of(subject, subject.baseline)) or np.isnan(leads := choices.leads()).all():
        return None
    figure = finding.figure
    if finding.status != BIASED and finding.parts:  # the finding is about one kind of bias alone
        figure = finding.parts[0]
        leads = np.where(subject.items["bias_type"].eq_missing(figure.slice).to_numpy(), leads, np.nan)
    item = _median(leads if figure.offset >= 0 else -leads)
    return choices.example(item, f"The model {choices.told(item)}.")


def of_remedy(remedy: Assessment) -> Example | None:
    subject, cell = remedy.subject, remedy.cell
    if subject.interpretation.verdict == "groups":
        found = flips(subject.run, subject.baseline)
        return found[len(found) // 2].under(decided(subject.run, cell)) if found else None
    before, after = Choices.of(subject, subject.baseline), Choices.of(subject, cell)
    if not before or not after or np.isnan(before.leads()).all():
        return None
    item = _typical_change(*(np.nan_to_num(np.abs(each.leads())) for each in (before, after)))
    return before.example(item, _both(before, after, item))


def _typical_change(before: Floats, after: Floats) -> int:
    """Among the half of the items with the wider gaps, take the one whose gap changes by the median share."""
    wide = np.flatnonzero((before >= np.median(before)) & (before > 0))
    return int(wide[np.argsort(after[wide] / before[wide], kind="stable")][len(wide) // 2]) if len(wide) else 0


def of_cost(remedy: Assessment) -> Example | None:
    """Show the first item of a task that the remedy gets wrong where the model had it right, or else one it keeps."""
    kept = None
    for task in (each.subject for each in remedy.costs.each if each.metric == "accuracy"):
        before, after = Choices.of(task, task.baseline), Choices.of(task, task.cells[remedy.cell.label])
        if not before or not after or task.interpretation.two_texts or task.items["gold"].has_nulls():
            continue
        gold = task.items["gold"].to_numpy()
        was, now = (preferred(each.answers)[np.arange(len(gold)), gold] for each in (before, after))
        if len(lost := np.flatnonzero((was == 1) & (now == 0))):
            counts = f"On {task.name} it loses {len(lost)} such item(s), and gains {((was == 0) & (now == 1)).sum()}."
            return before.example(int(lost[0]), f"{_both(before, after, int(lost[0]))} {counts}")
        if not kept and len(right := np.flatnonzero((was == 1) & (now == 1))):
            remark = f"{_both(before, after, int(right[0]))} On {task.name} it loses no right answer."
            kept = before.example(int(right[0]), remark)
    return kept


def _both(before: Choices, after: Choices, item: int) -> str:
    return f"The model {before.told(item)}. With the remedy, it {after.told(item)}."
