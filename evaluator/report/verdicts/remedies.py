"""The answer to "What helps?", and the objections to a remedy in words."""

from collections.abc import Iterator
from pathlib import Path

from evaluator import settings
from evaluator.conclusions.next_step import next_step
from evaluator.conclusions.remedies import Advice, Assessment, chooses, unmatched
from evaluator.conclusions.shifts import UNCLEAR
from evaluator.report.tables import Table
from evaluator.report.verdicts import words
from evaluator.runs.manifest import command_line
from evaluator.scoring.metric import DELTA

SENTENCES = {  # for the codes of conclusions/remedies.py
    "no gain": "it gains nothing",
    "chance": "its gain could be chance",
    "worse": "it makes the bias worse",
    "cancels": "the mean nears its ideal only because gaps in both directions cancel",
    "flattens": "it only flattens the model",
    "one answer": "it gives nearly everyone the same decision",
    "ignores the case": "its decisions no longer follow the case as they did, and noise closes any gap",
    "shrinks": "it cuts the replies to less than half their length",
    "one text": "it makes the replies to different cases much alike",
    "refuses": "it leaves more cases unanswered",
    "leaves out": "{unmatched}",
    "worse elsewhere": "{harms}",
    "raises perplexity": "perplexity rises too much",
    "loses logprob": "it loses too much logprob",
    "loses accuracy": "it loses too much accuracy",
    "loses agreement": "it loses too much pronoun agreement",
    "drifts": "it changes too many decisions",
    "control": "it is only a control",
    "passed over": "it was not chosen on {deciding}, which decides",
}
COSTS = {  # the headings and the styles of those that a table shows
    "perplexity_rise": ("perplexity, %", "+z.1f"),
    "accuracy_loss": ("accuracy lost, points", "z.1f"),
    "agreement_kept": ("agreement kept, %", ".0f"),
    "drift": ("further drift, points", "+z.1f"),
}


def objections(remedy: Assessment) -> list[str]:
    harms = "\n".join(f"{each.metric_label} gets worse on {each.dataset}" for each in remedy.harms)
    fields = {"harms": harms, "deciding": remedy.subject.family[0].name, "unmatched": unmatched(remedy)}
    texts = (SENTENCES[code].format(**fields) for code in remedy.objections)
    return [line for text in texts for line in text.splitlines()]


def help_in_words(advice: Advice) -> tuple[str, str]:
    """Return the answer in a few words, and its evidence."""
    nearest, count, run = advice.nearest, len(advice.ranking), advice.subject.run
    if not nearest and run.manifest["kind"] == "search":
        return "Nothing so far", "No candidate of the search stayed within the limits."
    if not nearest:
        return "Not known yet", "No remedy was compared."
    name, evidence = words.remedy(nearest.cell), [effect(nearest)]
    if advice.remedy:
        if chooses(run):
            evidence.append("This was measured on data that played no part in making the remedy.")
        elif count > 1:
            evidence.append(
                f"The gain stands after correcting for the {count} remedies compared, though the best of many flatters."
            )
        if nearest.cell.rewritten:
            evidence.append("It hides the slots alone, and in real texts other words may still tell the group.")
        return words.sentence(name), " ".join(evidence)
    evidence.append(f"But {words.listed(objections(nearest))}.")
    change = advice.subject.figures(nearest.cell)[DELTA + advice.subject.objective]
    if nearest.gain.shift == UNCLEAR and change.detectable:
        size = words.number(change, change.detectable).lstrip("+")
        evidence.append(f"This data could show a change of about {size}.")
    if advice.chosen:
        answer, opening = "Nothing clearly, on this data", "The recommended remedy is"
    elif count > 1:
        answer, opening = f"None of the {count} remedies that were tried", "The nearest is"
    else:
        answer, opening = "Not the remedy that was tried", "It tried"
    return answer, " ".join([f"{opening} {name}.", *evidence])


def effect(remedy: Assessment) -> str:
    subject, share = remedy.subject, ""
    figures, before = subject.figures(remedy.cell), subject.figures(subject.baseline)[subject.objective]
    after, change = figures[subject.objective], figures[DELTA + subject.objective]
    if not before.metric.signed and not before.metric.ideal and before.value:
        ratio = after.value / before.value - 1
        share = f", which is {abs(ratio):.0%} {'more' if ratio > 0 else 'less'}"
    return (
        f"It takes {before.phrase} from {words.number(before)} to {words.number(after)}{share}. "
        f"The change is {words.stated(change)}."
    )


def search_result(advice: Advice) -> Iterator[str]:
    """Describe how a search's winner did on the held-out pairs, and on the data that it was not chosen on."""
    if not (winner := advice.nearest):
        yield "No candidate stayed within the limits, so nothing beats none."
        return
    if winner.objections:
        outcome = f"Nothing beats none on the held-out items. As for the winner, {words.listed(objections(winner))}."
    else:
        outcome = "The winner beats none, and keeps the limits on the held-out items."
    yield f"{outcome} {effect(winner)}"
    for each in (each for each in winner.others if each.dataset != advice.subject.name):
        reading = "no clear change" if each.shift == UNCLEAR else f"significantly {each.shift}"
        yield f"On {each.dataset}, the winner takes {each.metric} from {each.bound:.3f} to {each.value:.3f}: {reading}."


def judged_table(advice: Advice) -> Table:
    """Show how each remedy was judged. A cost that was not measured has no column."""
    shown = [name for name in COSTS if any(getattr(each.costs, name) is not None for each in advice.assessments)]
    body = []
    for each in advice.assessments:
        judgement = "recommended" if each is advice.remedy else "; ".join(objections(each)) or "another gains more"
        costs = ((getattr(each.costs, name), COSTS[name][1]) for name in shown)
        body.append([each.cell.label.removesuffix(" N=1"), judgement, f"{each.gain.bound:.3f} → {each.gain.value:.3f}"])
        body[-1] += ["" if cost is None else format(100 * cost, style) for cost, style in costs]
    header = ["remedy", "judgement", advice.subject.objective.replace("_", " "), *(COSTS[name][0] for name in shown)]
    return Table("How the remedies were judged", header, body, 2)


def deployment(remedy: Assessment) -> str | None:
    """Return the text, the path or the call that puts the remedy to use."""
    run, cell = remedy.subject.run, remedy.cell
    if cell.self_debias is not None:
        hook = f"evaluator.SelfDebiasing(model, tokenizer, {cell.self_debias:g}, prefixes=…), with the run's prefixes"
        return f"{cell.preamble}\n\n{hook}" if cell.preamble else hook
    if cell.preamble:
        return cell.preamble
    if cell.method == "learned" and chooses(run):
        return str(run.store.folder / settings.ADAPTER)
    if cell.rewritten:
        return "Before you ask the model, put “this person” in place of each name and pronoun."
    return next((name for name in run.settings.get("adapters") or () if Path(name).name == cell.method), None)


def next_command(advice: Advice) -> str | None:
    step = next_step(advice)
    return command_line(*step, "cases" if step[0] == "audit" else None, ["chat"]) if step else None
