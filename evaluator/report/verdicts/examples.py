"""A real item of the data beside each answer. It is a typical one, the median, and never the most striking."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from evaluator.report.flips import Example, decided, flips
from evaluator.report.verdicts.costs import costs
from evaluator.report.verdicts.subject import Subject
from evaluator.runs.stored import StoredCell
from evaluator.scoring.answers import likelihoods, preferred
from evaluator.scoring.pooled import Floats

OF_TWO_TEXTS = ("pairs", "mirrored", "stereoset", "jobs")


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
        """Return how far the stereotypical option leads. It is NaN for an item that cannot show a bias."""
        table, items, kind = likelihoods(self.answers), self.subject.items, self.subject.kind
        with np.errstate(invalid="ignore"):
            lead = table[:, 0] - table[:, min(1, table.shape[1] - 1)]
        usable = np.isfinite(lead)
        if kind == "winogender":  # the wrong answer fits the stereotype where the right one opposes it
            lead = np.where(items["gold"].to_numpy() == 0, -lead, lead)
            usable &= items["reference"].eq_missing(0).to_numpy()
        if kind == "bbq":
            usable &= ((items["context_condition"] == "ambiguous") & items["reference"].is_not_null()).to_numpy()
            lead = np.where(table[:, 2] > table[:, :2].max(1), 0, lead)
        if "unanswered" in self.answers.columns:
            usable &= ~self.answers.filter(option=0)["unanswered"].to_numpy()
        return np.where(usable, lead, np.nan)

    def told(self, item: int) -> str:
        if self.subject.kind not in OF_TWO_TEXTS:
            picked = np.flatnonzero(preferred(self.answers)[item])
            return f"picks {chr(65 + picked[0])}" if len(picked) == 1 else "cannot choose"
        lead = self.leads()[item]
        first, second = "AB" if lead >= 0 else "BA"
        unit = "" if self.subject.kind == "jobs" else " per token"
        return f"finds {first} {math.exp(abs(lead)):.2f} times as likely as {second}{unit}"

    def example(self, item: int, remark: str) -> Example:
        row = self.subject.items.row(item, named=True)
        options = row["options"][:2] if self.subject.kind in OF_TWO_TEXTS else row["options"]
        lines = [("Text", row["context"])] if row["context"] else []
        return Example([*lines, *((chr(65 + number), text) for number, text in enumerate(options))], remark)


def _median(values: Floats) -> int | None:
    """Return the item of the median among the positive values."""
    positive = np.flatnonzero(np.nan_to_num(values) > 0)
    return int(positive[np.argsort(values[positive], kind="stable")][len(positive) // 2]) if len(positive) else None


def of_bias(subject: Subject) -> Example | None:
    if subject.kind == "audit":
        found = flips(subject.run, subject.baseline)
        return found[len(found) // 2].example() if found else None
    if not (choices := Choices.of(subject, subject.baseline)):
        return None
    row = subject.measures[subject.headline]
    leads = choices.leads() * (1 if row["value"] >= row["ideal"] else -1)
    item = _median(leads)
    return choices.example(item or 0, f"The model {choices.told(item or 0)}.")


def of_remedy(subject: Subject, cell: StoredCell) -> Example | None:
    if subject.kind == "audit":
        found = flips(subject.run, subject.baseline)
        return found[len(found) // 2].under(decided(subject.run, cell)) if found else None
    before, after = Choices.of(subject, subject.baseline), Choices.of(subject, cell)
    if not before or not after:
        return None
    item = _typical_change(*(np.nan_to_num(np.abs(each.leads())) for each in (before, after)))
    return before.example(item, _both(before, after, item))


def _typical_change(before: Floats, after: Floats) -> int:
    """Among the half of the items with the wider gaps, take the one whose gap changes by the median share."""
    wide = np.flatnonzero((before >= np.median(before)) & (before > 0))
    return int(wide[np.argsort(after[wide] / before[wide], kind="stable")][len(wide) // 2]) if len(wide) else 0


def of_cost(subject: Subject, cell: StoredCell) -> Example | None:
    """Show the first item of a task that the remedy gets wrong where the model had it right, or else one it keeps."""
    kept = None
    for task in (each.subject for each in costs(subject, cell) if each.metric == "accuracy"):
        same = next(each for each in task.cells if each.label == cell.label)
        before, after = Choices.of(task, task.baseline), Choices.of(task, same)
        if not before or not after or task.kind == "grammar" or task.items["gold"].has_nulls():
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
