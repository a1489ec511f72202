"""The remedies that end a run by judging it, and that write the outcome into its rows and its folder."""

from dataclasses import dataclass

from evaluator import settings
from evaluator.report.card import model_card
from evaluator.report.sections import Section, sections
from evaluator.report.verdicts.remedies import COSTS, objections
from evaluator.runs.manifest import Recommendation, SearchOutcome
from evaluator.runs.stored import Run
from evaluator.suppression.remedy import Condition, Ledger, Remedy
from evaluator.suppression.search.contest import BEST, CANDIDATES, front, front_rows
from evaluator.suppression.search.remedy import BestPreamble


class ConfirmedPreamble(BestPreamble):
    """The winner of a search, which the held-out items then confirm or do not."""

    def conclude(self, ledger: Ledger) -> None:
        winner = _section(ledger).verdicts[0].advice.nearest
        if winner:
            ledger.label(ledger.conditions[-1], confirmed=not winner.objections)
        outcome = SearchOutcome(
            objections=list(winner.objections) if winner else ["no winner"],
            race_tokens=self.race_tokens,
            front=front(self.table).select("preamble", "status", "bias", "accuracy", "tokens").to_dicts(),
            statuses=dict(self.table["status"].value_counts(sort=True).rows()),
        )
        _keep_winner(ledger)
        ledger.write(CANDIDATES, self.table)
        ledger.note(search=outcome, more_rows=front_rows(outcome["front"]))


@dataclass(frozen=True)
class Recommended(Remedy):
    """The best of a mitigation's remedies. It has no condition of its own, as it is one of the others, or none."""

    trained_on: str

    def outline(self, hopeful: bool = False) -> list[Condition]:
        return []

    def conclude(self, ledger: Ledger) -> None:
        advice = _section(ledger).verdicts[0].advice
        chosen = advice.remedy.cell.label if advice.remedy else None
        held = {each.cell.label: objections(each) for each in advice.assessments}
        for condition in ledger.conditions:
            reasons = "; ".join(held.get(condition.label, ())) or None
            ledger.label(condition, recommended=condition.label == chosen, objections=reasons)
        remedies = [
            {"method": each.cell.label, "before": each.gain.bound, "after": each.gain.value, "gain": -each.gain.excess}
            | {"p": each.gain.p_adjusted, "objections": objections(each)}
            | {name: getattr(each.costs, name) for name in COSTS}
            for each in advice.assessments
        ]
        outcome = Recommendation(
            objective=advice.subject.objective, recommended=chosen, remedies=remedies, trained_on=self.trained_on
        )
        _keep_winner(ledger)
        ledger.note(recommendation=outcome)
        ledger.write(f"{settings.ADAPTER}/README.md", model_card(_section(ledger), self.trained_on).encode())


def _section(ledger: Ledger) -> Section:
    """Read the run as it stands."""
    return sections([Run(ledger.folder)])[0]


def _keep_winner(ledger: Ledger) -> None:
    winners = (f"{each.preamble}\n".encode() for each in ledger.conditions if each.method == "best")
    ledger.write(BEST, next(winners, None))
