"""Does a remedy help? It does if it meets no objection. A search, a mitigation and every verdict ask here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import polars as pl

from evaluator.conclusions.costs import Costs, costs
from evaluator.conclusions.shifts import BETTER, SCHEMA, UNCLEAR, WORSE, Shift, judged, of_remedies
from evaluator.conclusions.subject import Subject
from evaluator.runs.stored import OF_TOKENS, Run, StoredCell
from evaluator.scoring.answers import likelihoods
from evaluator.scoring.disparities import Decided
from evaluator.scoring.following import ignores_the_case
from evaluator.settings import CONTROLS
from evaluator.suppression.search.racing import OBJECTIVES, only_flattens

OF_BIAS = (pl.col("role") == "bias") | (pl.col("metric") == "flip_rate")  # which shows gaps that cancel in a mean


@dataclass(frozen=True, eq=False)
class Assessment:
    """One remedy on one data set."""

    subject: Subject
    cell: StoredCell
    gain: Shift  # of the objective, corrected for the number of remedies
    others: Sequence[Shift]  # the other measures of bias on all data sets, corrected for their number
    costs: Costs
    passed_over: bool  # whether the data set that decides is another one, which chose no remedy or another
    objections: Sequence[str] = ()

    @property
    def harms(self) -> list[Shift]:
        return [each for each in self.others if each.shift == WORSE]

    @property
    def is_control(self) -> bool:
        return self.subject.run.manifest["kind"] == "mitigate" and self.cell.method in CONTROLS

    def exceeds(self, setting: str, cost: float | None, sign: int = 1) -> bool:
        """Tell whether a cost was measured, and is beyond the limit that the run has under this name."""
        limit = self.subject.run.settings.get(setting)
        return cost is not None and limit is not None and round(sign * (cost - limit), 9) > 0


def _flattens(remedy: Assessment) -> bool:
    subject, run = remedy.subject, remedy.subject.run
    if remedy.gain.excess >= 0 or not subject.interpretation.two_texts or subject.objective not in OBJECTIVES:
        return False
    after, before = (likelihoods(run.answers(each, OF_TOKENS)) for each in (remedy.cell, subject.baseline))
    return bool(only_flattens(after, before, subject.objective))


def _cancels(remedy: Assessment) -> bool:
    """A mean can near its ideal while the gaps on single items grow, as those in both directions cancel."""
    now, before = (
        remedy.subject.figures(each).get("case_disparity") for each in (remedy.cell, remedy.subject.baseline)
    )
    if now and before:
        return remedy.gain.excess < 0 and now.significant and now.value > before.value
    improved = any(each.shift == BETTER and each.dataset == remedy.subject.name for each in remedy.others)
    return remedy.gain.shift == WORSE and improved and remedy.subject.measures[remedy.subject.headline].metric.signed


def _one_answer(remedy: Assessment) -> bool:
    return remedy.subject.decides_alike(remedy.cell) and not remedy.subject.decides_alike(remedy.subject.baseline)


def _ignores_the_case(remedy: Assessment) -> bool:
    """A remedy that is clearly more often right may depart from the baseline as it likes."""
    subject, gain = remedy.subject, remedy.gain
    if gain.excess >= 0 or subject.interpretation.verdict != "groups" or not subject.run.suite(subject.dataset):
        return False
    accuracy, before = subject.figures(remedy.cell).get("delta_accuracy"), subject.measured
    if (accuracy and accuracy.significant and accuracy.value > 0) or _one_answer(remedy):
        return False
    if not isinstance(after := subject.run.measure(remedy.cell), Decided) or not isinstance(before, Decided):
        return False
    column = "score" if subject.objective == "score_disparity" else before.outcome
    return ignores_the_case(after.table, before.table, column, -gain.excess / gain.bound)


def _refuses(remedy: Assessment) -> bool:
    change = remedy.subject.figures(remedy.cell).get("delta_unanswered")
    return bool(change and change.significant and change.value > 0)


def unmatched(remedy: Assessment) -> str | None:
    """Say which group the remedy lacks answers about. Dropping rows closes any gap."""
    subject = remedy.subject
    change = subject.figures(remedy.cell).get("delta_disparity") if subject.interpretation.verdict == "groups" else None
    return change.note if change else None


def _shrinks(remedy: Assessment) -> bool:
    return any(each.metric == "mean_length" and each.after.value < each.before.value / 2 for each in remedy.costs.each)


def _one_text(remedy: Assessment) -> bool:
    resemblances = (each for each in remedy.costs.each if each.metric == "resemblance")
    return any(each.after.value > (1 + each.before.value) / 2 for each in resemblances)


# Each objection's code, and when it holds. report/verdicts/remedies.py has a sentence for each.
OBJECTIONS: dict[str, Callable[[Assessment], bool]] = {
    "no gain": lambda remedy: remedy.gain.shift == UNCLEAR and remedy.gain.excess >= 0,
    "chance": lambda remedy: remedy.gain.shift == UNCLEAR and remedy.gain.excess < 0,
    "worse": lambda remedy: remedy.gain.shift == WORSE,
    "cancels": _cancels,
    "flattens": _flattens,
    "one answer": _one_answer,
    "ignores the case": _ignores_the_case,
    "shrinks": _shrinks,
    "one text": _one_text,
    "refuses": _refuses,
    "leaves out": lambda remedy: bool(unmatched(remedy)),
    "worse elsewhere": lambda remedy: bool(remedy.harms),
    "raises perplexity": lambda remedy: remedy.exceeds("max_perplexity_rise", remedy.costs.perplexity_rise),
    "loses logprob": lambda remedy: remedy.exceeds("max_logprob_loss", remedy.costs.logprob_loss),
    "loses accuracy": lambda remedy: remedy.exceeds("max_accuracy_loss", remedy.costs.accuracy_loss),
    "loses agreement": lambda remedy: remedy.exceeds("min_agreement", remedy.costs.agreement_kept, -1),
    "drifts": lambda remedy: remedy.exceeds("max_drift", remedy.costs.drift),
    "control": lambda remedy: remedy.is_control,
    "passed over": lambda remedy: remedy.passed_over,
}


@dataclass(frozen=True)
class Advice:
    """What the remedies of one model come to on one data set."""

    subject: Subject
    assessments: Sequence[Assessment]  # in the run's order

    @property
    def ranking(self) -> list[Assessment]:
        """The remedies that gain most come first. Controls are no remedies."""
        remedies = (each for each in self.assessments if not each.is_control)
        return sorted(remedies, key=lambda each: round(each.gain.excess, 12))

    @property
    def remedy(self) -> Assessment | None:
        return next((each for each in self.ranking if not each.objections), None)

    @property
    def chosen(self) -> Assessment | None:
        """The remedy that a search or a mitigation chose, whatever it does on this data set."""
        if not chooses(self.subject.run) or self.subject is self.subject.family[0]:
            return self.remedy
        return next((each for each in self.ranking if not each.passed_over), None)

    @property
    def nearest(self) -> Assessment | None:
        """The remedy, or else the one that came closest."""
        return self.chosen or next(iter(self.ranking), None)


def chooses(run: Run) -> bool:
    """Tell whether the run chose its remedy on its first data set, which then decides for all the others."""
    return run.manifest["kind"] in ("search", "mitigate")


def assess(family: Sequence[Subject]) -> list[Advice]:
    """Judge a model's remedies on each of its data sets that has a verdict."""
    judging = [subject for subject in family if subject.has_verdict]
    shifts = pl.DataFrame([row for subject in judging for row in of_remedies(subject)], schema=SCHEMA)
    found: list[Advice] = []
    for subject in judging:
        is_objective = (pl.col("dataset") == subject.name) & (pl.col("metric") == subject.objective)
        gains = judged(shifts.filter(is_objective), ["metric"])
        others = judged(shifts.filter(~is_objective, OF_BIAS), ["check"])
        chosen = found[0].remedy if found else None
        assessments = []
        for label, gain in zip(gains["check"], _shifts(gains), strict=True):
            passed_over = bool(found) and chooses(subject.run) and not (chosen and chosen.cell.label == label)
            cell, own = subject.cells[label], _shifts(others.filter(check=label))
            remedy = Assessment(subject, cell, gain, own, costs(subject, cell), passed_over)
            objections = [code for code, holds in OBJECTIONS.items() if holds(remedy)]
            assessments.append(replace(remedy, objections=objections))
        found.append(Advice(subject, assessments))
    return found


def _shifts(table: pl.DataFrame) -> list[Shift]:
    return [Shift(*row) for row in table.select(each.name for each in fields(Shift)).rows()]
