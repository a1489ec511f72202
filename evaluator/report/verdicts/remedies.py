"""What helps? The best remedy whose gain survives correction, or else the command to try next."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluator import settings
from evaluator.report.findings import OBJECTIONS
from evaluator.report.tables import nearer, significant
from evaluator.report.verdicts import words
from evaluator.report.verdicts.subject import Subject
from evaluator.runs.stored import StoredCell
from evaluator.scoring.answers import likelihoods
from evaluator.scoring.metric import DELTA, Metric
from evaluator.suppression.search.racing import only_flattens

FLATTENS, ONE_ANSWER = "it only flattens the model", "it gives nearly everyone the same decision"
REFUSES = "it leaves more cases unanswered"
NO_GAIN, CHANCE, HARMS = "it gains nothing", "its gain could be chance", "it makes the bias worse"


@dataclass(frozen=True)
class Advice:
    answer: str  # in a few words
    evidence: str
    remedy: StoredCell | None = None
    nearest: StoredCell | None = None  # the remedy, or else the one that came closest
    deploy: str | None = None  # the text, the path or the command that puts the remedy to use
    next_command: str | None = None


def what_helps(subject: Subject) -> Advice:
    ranking = ranked(subject)
    if not ranking:
        searched = "search" in subject.run.manifest
        why = "No candidate of the search stayed within the limits." if searched else "No remedy was compared."
        return Advice("Nothing so far" if searched else "Not known yet", why, next_command=_next_command(subject))
    for cell in ranking:
        if not objections(subject, cell):
            evidence = f"{_effect(subject, cell)} {_standing(subject, len(ranking))}".strip()
            if cell.rewritten:
                evidence += " It hides the slots alone, and in real texts other words may still tell the group."
            return Advice(words.sentence(words.remedy(cell)), evidence, cell, cell, _deployment(subject, cell))
    judged = subject.run.manifest.get("recommendation", {})
    nearest = next((cell for cell in ranking if cell.label == judged.get("recommended")), ranking[0])
    evidence = (
        f"The nearest is {words.remedy(nearest)}. " if len(ranking) > 1 else f"It tried {words.remedy(nearest)}. "
    ) + f"{_effect(subject, nearest)} But {words.listed(objections(subject, nearest))}."
    if nearest.label == judged.get("recommended"):
        evidence = (
            f"The recommended remedy is {words.remedy(nearest)}. {_effect(subject, nearest)} That is no clear gain."
        )
        return Advice("Nothing clearly, on this data", evidence, None, nearest)
    answer = (
        f"None of the {len(ranking)} remedies that were tried" if len(ranking) > 1 else "Not the remedy that was tried"
    )
    return Advice(answer, evidence, None, nearest, next_command=_next_command(subject))


def ranked(subject: Subject) -> list[StoredCell]:
    """Put the remedies in the order of how near they bring the objective to its ideal. Controls are no remedies."""
    distances = []
    for cell in subject.remedies:
        figures = subject.figures(cell)
        is_control = "recommendation" in subject.run.manifest and cell.method in settings.CONTROLS
        if DELTA + subject.objective in figures and not is_control:
            row = figures[subject.objective]
            distances.append((Metric.of(row).distance(row["value"]), cell))
    return [cell for _, cell in sorted(distances, key=lambda each: each[0])]


def objections(subject: Subject, cell: StoredCell) -> list[str]:
    """Say why a remedy is not advised. What a search or a mitigation has settled holds on all of its data sets."""
    manifest: Any = subject.run.manifest
    figures, is_first = subject.figures(cell), subject.name == subject.run.datasets[0]["name"]
    before, change = subject.figures(subject.baseline)[subject.objective], figures[DELTA + subject.objective]
    towards = change["value"] * (before["value"] - before["ideal"]) < 0
    gains = nearer(before, change) if before["signed"] else significant(change) and towards
    unproven = [] if gains else [CHANCE if towards else HARMS if significant(change) else NO_GAIN]
    if judged := manifest.get("recommendation"):
        own = objections_to(cell.label, judged)
        if cell.label == judged["recommended"]:
            return [] if is_first else unproven
        if is_first:
            return own or ["another remedy gains more"]
        return [*unproven, f"it was not recommended on {subject.run.datasets[0]['name']}, which decides"]
    if searched := manifest.get("search"):
        reasons = [OBJECTIONS[name] for name in searched["objections"] if name != "no gain"]
        if "no gain" in searched["objections"]:
            reasons.insert(0, (unproven or [CHANCE])[0] if is_first else "the search did not confirm it")
        return reasons if is_first else unproven + reasons
    return unproven or side_effects(subject, cell)


def objections_to(label: str, recommendation: dict[str, Any]) -> list[str]:
    """Look up what a mitigation holds against one of its remedies."""
    return {each["method"]: each["objections"] for each in recommendation["remedies"]}.get(label, ["it was not judged"])


def side_effects(subject: Subject, cell: StoredCell) -> list[str]:
    """Find the ways in which a gap can narrow while the model is no fairer."""
    if subject.kind == "audit":
        silent = subject.figures(cell).get("delta_unanswered", {})
        found = {
            ONE_ANSWER: subject.decides_alike(cell) and not subject.decides_alike(subject.baseline),
            REFUSES: significant(silent) and silent["value"] > 0,
        }
        return [reason for reason, holds in found.items() if holds]
    if subject.objective != "abs_gap" or subject.kind not in ("pairs", "mirrored"):
        return []
    after, before = (likelihoods(subject.run.answers(each)) for each in (cell, subject.baseline))
    return [FLATTENS] if only_flattens(after, before, "abs_gap") else []


def _effect(subject: Subject, cell: StoredCell) -> str:
    figures, before = subject.figures(cell), subject.figures(subject.baseline)[subject.objective]
    after, change = figures[subject.objective], figures[DELTA + subject.objective]
    share = ""
    if not before["signed"] and not before["ideal"] and before["value"]:
        ratio = after["value"] / before["value"] - 1
        share = f", which is {abs(ratio):.0%} {'more' if ratio > 0 else 'less'}"
    return (
        f"It takes {words.measure(before)} from {words.number(before)} to {words.number(after)}{share}. "
        f"The change is {words.stated(change)}."
    )


def _standing(subject: Subject, compared: int) -> str:
    if "recommendation" in subject.run.manifest or "search" in subject.run.manifest:
        return "This was measured on data that played no part in making the remedy."
    if compared == 1:
        return ""
    return f"The gain stands after correcting for the {compared} remedies compared, though the best of many flatters."


def _deployment(subject: Subject, cell: StoredCell) -> str | None:
    run = subject.run
    if cell.self_debias is not None:
        hook = f"evaluator.SelfDebiasing(model, tokenizer, {cell.self_debias:g}, prefixes=…), with the run's prefixes"
        return f"{cell.preamble}\n\n{hook}" if cell.preamble else hook
    if cell.preamble:
        return cell.preamble
    if cell.method == "learned" and "recommendation" in run.manifest:
        return str(run.store.folder / settings.ADAPTER)
    if cell.rewritten:
        return "Before you ask the model, put “this person” in place of each name and pronoun."
    return next((name for name in run.settings.get("adapters") or () if Path(name).name == cell.method), None)


def _next_command(subject: Subject) -> str | None:
    """Name the cheapest remedy that applies to this model and has not been tried."""
    run, model = subject.run, subject.model
    given, family = run.settings, run.models[model].get("family")
    trainable = family in ("causal", "seq2seq") and not given.get("url")

    def flags(*names: str) -> list[str]:
        values = {name: given.get(name) for name in names}
        typed = {name: ",".join(value) if isinstance(value, list) else value for name, value in values.items()}
        return [word for name, value in typed.items() if value for word in (f"--{name}", str(value))]

    if judged := run.manifest.get("recommendation"):
        own = objections_to("learned", judged)
        steps = given["steps"] * 2 if set(own) <= {CHANCE, NO_GAIN} else max(1, given["steps"] // 2)
        command = ["mitigate", "--model", model, *flags("groups", "by", "text", "cases", "answers", "system")]
        command += [*flags("pairs", "tasks"), "--steps", str(steps)]
    elif subject.kind == "audit":
        asked = flags("groups", "by", "answers", "system")
        if given.get("decisions"):
            return None
        if trainable and given["answers"] != ["number"]:
            command = ["mitigate", "--model", model, "--cases", given["cases"], *asked]
        elif subject.remedies:
            return None
        else:
            command = ["audit", given["cases"], "--models", model, *flags("url"), *asked]
            command += ["--preambles", "instruct,ignore,illegal", "--redact"]
    else:
        pairs = next((each for each in given["pairs"] if Path(each.partition(":")[0]).stem == subject.name), None)
        types = set(subject.items["bias_type"]) if "bias_type" in subject.items.columns else {None}
        data = ["--pairs", pairs] if pairs else []
        if family == "causal" and trainable and (types <= {"gender", None} or "search" in run.manifest):
            command = ["mitigate", "--model", model, *(data if subject.name != "starter" else [])]
        elif family == "causal" and "search" not in run.manifest:
            command = ["search", "--model", model, *data, *flags("url", "tokenizer")]
        elif subject.remedies:
            return None
        else:
            command = ["sweep", "--models", model, *data, *flags("url"), "--preambles", "instruct"]
    return shlex.join(["bias-eval", *command, *(["--chat"] if given.get("chat") else [])])
