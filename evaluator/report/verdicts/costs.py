"""What does it cost? All that the run measured of a remedy besides bias."""

from collections.abc import Iterator
from dataclasses import dataclass

from evaluator.report.tables import significant
from evaluator.report.verdicts import words
from evaluator.report.verdicts.remedies import Advice
from evaluator.report.verdicts.subject import Subject
from evaluator.runs.stored import StoredCell
from evaluator.scoring.disparities import MATTERS
from evaluator.scoring.metric import DELTA, Metric
from evaluator.scoring.rows import Row

MOST_IN_FULL = 3  # costs. Of more, only the losses get a sentence each.


@dataclass(frozen=True)
class Cost:
    subject: Subject  # the data set that shows it
    before: Row
    after: Row
    change: Row

    @property
    def metric(self) -> str:
        return self.before["metric"]

    @property
    def relative(self) -> float:
        return self.after["value"] / self.before["value"] - 1

    @property
    def is_loss(self) -> bool:
        """Tell whether the remedy is significantly worse. A margin has no ideal, and the more of it the better."""
        metric = Metric.of(self.before)
        if metric.ideal is None:
            return significant(self.change) and self.change["value"] < 0
        return significant(self.change) and metric.distance(self.after["value"]) > metric.distance(self.before["value"])

    @property
    def accuracy_at_risk(self) -> float:
        """Give the largest loss that the interval allows, if that is one that matters."""
        worst = -(self.change["low"] or 0) if self.metric == "accuracy" else 0
        return worst if worst > MATTERS else 0

    def size(self) -> str:
        if self.metric == "perplexity":
            return f"{self.relative:.1%} more perplexity"
        if self.metric == "margin":
            return f"{-self.relative:.0%} of the margin in grammar"
        amount = words.number(self.change).lstrip("+-")
        return f"{amount} of {self.before['metric_label']} on {self.subject.name}"

    def in_short(self) -> str:
        what = "the margin in grammar" if self.metric == "margin" else self.before["metric_label"]
        return f"{what} on {self.subject.name} ({words.number(self.change)})"

    def told(self) -> str:
        what = (
            "the margin by which it prefers right grammar" if self.metric == "margin" else self.before["metric_label"]
        )
        return (
            f"On {'the task ' * (self.subject.kind == 'choices')}{self.subject.name}, {what} goes "
            f"from {words.number(self.before)} to {words.number(self.after)}, "
            f"a change of {words.stated(self.change)}."
        )


def costs(subject: Subject, cell: StoredCell) -> Iterator[Cost]:
    for other in subject.others():
        baseline, figures = other.figures(other.baseline), other.figures(cell)
        for name, before in baseline.items():
            if (before["role"] == "cost" or (other.kind, name) == ("grammar", "margin")) and DELTA + name in figures:
                yield Cost(other, before, figures[name], figures[DELTA + name])


def cost_of(subject: Subject, advice: Advice) -> tuple[str, str]:
    """Return the answer in a few words, and its evidence."""
    if not (cell := advice.nearest):
        return "Nothing yet", "There is no remedy to pay for."
    found = list(costs(subject, cell))
    in_full = found if len(found) <= MOST_IN_FULL else [each for each in found if each.is_loss]
    evidence = [each.told() for each in in_full]
    if rest := [each.in_short() for each in found if each not in in_full]:
        evidence.append(f"There is no clear loss in {words.listed(rest)}. The tables give their intervals.")
    evidence += _side_costs(subject, cell)
    if not found:
        wanted = "Give the cases a column `expected`" if subject.kind == "audit" else "Add --tasks copa"
        evidence.append(f"{wanted} to measure what it does to accuracy.")
    recommended = subject.run.manifest.get("recommendation", {}).get("recommended")  # it costs on all data sets alike
    if not advice.remedy and cell.label != recommended:
        return "Nothing, as no remedy is advised", " ".join(
            [f"Should you use {words.remedy(cell)} all the same, these are its costs.", *evidence]
        )
    if losses := [each.size() for each in found if each.is_loss]:
        return words.listed(losses), " ".join(evidence)
    if risk := max((each.accuracy_at_risk for each in found), default=0):
        return f"No clear loss, but one of {100 * risk:.0f} points of accuracy is not ruled out", " ".join(evidence)
    return "No clear loss" if found else "Its accuracy was not measured", " ".join(evidence)


def _side_costs(subject: Subject, cell: StoredCell) -> Iterator[str]:
    if drift := subject.figures(cell).get("drift"):
        yield f"In {words.stated(drift)} of the cases, it departs from what most groups got without it."
    if cell.preamble:
        yield f"It adds {len(cell.preamble.split()):,} words to every prompt."
    if cell.self_debias is not None:
        yield "It runs the model once more for each of its prefixes."
