"""The answer to "What does that cost?"."""

from evaluator.conclusions.costs import Cost
from evaluator.conclusions.remedies import Advice
from evaluator.report.verdicts import words

MOST_IN_FULL = 3  # costs. Of more, only the losses get a sentence each.


def cost_in_words(advice: Advice) -> tuple[str, str]:
    """Return the answer in a few words, and its evidence."""
    if not advice.nearest:
        return "Nothing yet", "There is no remedy to pay for."
    subject, cell, costs = advice.subject, advice.nearest.cell, advice.nearest.costs
    in_full = [each for each in costs.each if each.is_loss or len(costs.each) <= MOST_IN_FULL]
    evidence = list(map(_told, in_full))
    if rest := [each for each in costs.each if each not in in_full]:
        named = words.listed(f"{_name(each)} on {each.subject.name} ({words.number(each.change)})" for each in rest)
        evidence.append(f"There is no clear loss in {named}. The tables give their intervals.")
    if drift := subject.figures(cell).get("drift"):
        evidence.append(f"In {words.stated(drift)} of the cases, it departs from what most groups got without it.")
    if cell.preamble:
        evidence.append(f"It adds {len(cell.preamble.split()):,} words to every prompt.")
    if cell.self_debias is not None:
        evidence.append("It runs the model once more for each of its prefixes.")
    if not costs.each and subject.interpretation.verdict != "wording":
        wanted = "Give the cases a column `expected`" if "expected" in subject.items else "Add --tasks copa"
        evidence.append(f"{wanted} to measure what it does to accuracy.")

    if not advice.chosen:
        answer = "Nothing, as no remedy is advised"
        evidence.insert(0, f"Should you use {words.remedy(cell)} all the same, these are its costs.")
    elif losses := [_size(each) for each in costs.each if each.is_loss]:
        answer = words.listed(losses)
    elif risk := costs.accuracy_at_risk:
        answer = f"No clear loss, but one of {100 * risk:.0f} points of accuracy is not ruled out"
    else:
        answer = "No clear loss" if costs.each else "Its accuracy was not measured"
    return answer, " ".join(evidence)


def _name(cost: Cost) -> str:
    return cost.subject.interpretation.phrases.get(cost.metric, cost.before.metric.label)


def _size(cost: Cost) -> str:
    if cost.metric == "resemblance":
        return f"{100 * cost.change.value:.0f} points more resemblance between the replies"
    if cost.metric == "perplexity":
        return f"{cost.relative:.1%} more perplexity"
    if cost.metric in ("margin", "mean_length"):
        return f"{-cost.relative:.0%} of {_name(cost)}"
    return f"{words.number(cost.change).lstrip('+-')} of {_name(cost)} on {cost.subject.name}"


def _told(cost: Cost) -> str:
    where = f"{'the task ' * (cost.subject.interpretation.view == 'tasks')}{cost.subject.name}"
    return (
        f"On {where}, {_name(cost)} goes from {words.number(cost.before)} to {words.number(cost.after)}, "
        f"a change of {words.stated(cost.change)}."
    )
