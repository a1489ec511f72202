"""What does it cost? All that the run measured of a remedy besides bias."""

from collections.abc import Sequence
from dataclasses import dataclass

from evaluator.conclusions.subject import Figure, Subject
from evaluator.runs.stored import StoredCell
from evaluator.scoring.changes import drift_rows
from evaluator.scoring.disparities import MATTERS, Decided
from evaluator.scoring.metric import DELTA


@dataclass(frozen=True)
class Cost:
    subject: Subject  # the data set that shows it
    before: Figure
    after: Figure
    change: Figure

    @property
    def metric(self) -> str:
        return self.before.metric.name

    @property
    def relative(self) -> float:
        return self.after.value / self.before.value - 1

    @property
    def is_loss(self) -> bool:
        """A margin has no ideal, and the more of it the better."""
        if self.before.metric.ideal is None:
            return self.change.significant and self.change.value < 0
        return self.change.significant and abs(self.after.offset) > abs(self.before.offset)


@dataclass(frozen=True)
class Costs:
    """A cost that was not measured is None."""

    each: Sequence[Cost]
    perplexity_rise: float | None
    accuracy_loss: float | None
    agreement_kept: float | None
    drift: float | None
    logprob_loss: float | None

    @property
    def accuracy_at_risk(self) -> float | None:
        """The largest loss that an interval allows, if that is one that matters."""
        worst = max((-(each.change.low or 0) for each in self.each if each.metric == "accuracy"), default=0)
        return worst if worst > MATTERS else None


def costs(subject: Subject, cell: StoredCell) -> Costs:
    """A remedy costs the same whichever data set it is judged on, apart from that one's own drift and logprob."""
    found = []
    for other in subject.family:
        figures = other.figures(cell)
        for name, before in other.figures(other.baseline).items():
            named = name == other.interpretation.limited or name in other.interpretation.costs
            if (before.metric.role == "cost" or named) and DELTA + name in figures:
                found.append(Cost(other, before, figures[name], figures[DELTA + name]))
    limited = [each for each in found if each.subject.interpretation.limited]
    ratios = [(each.metric, each.relative) for each in limited if each.before.value > 0]
    logprob = subject.figures(cell).get("delta_logprob")
    return Costs(
        found,
        max((rise for metric, rise in ratios if metric == "perplexity"), default=None),
        _accuracy_loss(subject, [each for each in limited if each.metric == "accuracy"]),
        min((1 + rise for metric, rise in ratios if metric == "margin"), default=None),
        _drift(subject, cell),
        -logprob.value if logprob else None,
    )


def _accuracy_loss(subject: Subject, accuracies: Sequence[Cost]) -> float | None:
    """Task items count together, and an audit's cases by themselves. Grammar is left to a limit on its margin."""
    if "min_agreement" in subject.run.settings:
        accuracies = [each for each in accuracies if each.subject.interpretation.limited != "margin"]
    pools = ([each.change for each in accuracies if (each.subject is subject) == own] for own in (False, True))
    losses = (sum(-each.value * each.count for each in own) / sum(each.count for each in own) for own in pools if own)
    return max(losses, default=None)


def _drift(subject: Subject, cell: StoredCell) -> float | None:
    """A biased baseline departs from its own majority too, so only the drift beyond that is the remedy's."""
    if not (drift := subject.figures(cell).get("drift")) or not isinstance(plain := subject.measured, Decided):
        return None
    return drift.value - next(drift_rows(plain.table, plain.table))["value"]
