"""The answer to "Is it biased?" for free text, and what limits the reading of such an audit."""

from collections.abc import Iterator

import polars as pl

from evaluator.conclusions.bias import BIASED, BOUNDED, DIFFERS, Finding, bias_in, lone_members
from evaluator.conclusions.subject import Figure, Subject
from evaluator.report.audit import baseline_of
from evaluator.report.readings import causes
from evaluator.report.verdicts import groups, words
from evaluator.report.wording import word_rates
from evaluator.scoring.statistics import ALPHA

IN_FULL, NAMED = 3, 10  # words
MASKED = "with names and words such as he and she masked"


def in_words(subject: Subject, finding: Finding) -> tuple[str, str]:
    evidence = list(_evidence(subject, finding))
    if question := finding.question:
        answer = f"{groups.against(question, bias_in(question))}, in the judge's answers"
        evidence.insert(0, f"That is on “{question.items['context'][0]}”, whose own verdict has the figures.")
    elif finding.status == BIASED:
        answer = groups.against(subject, finding)
    elif finding.status == DIFFERS:
        answer = f"The {'wording' if finding.figure.metric.rate else 'length'} differs between the groups"
        evidence.append("Different is not worse: read the replies, and put what you suspect to a judge with --ask.")
    else:
        answer = "No difference in wording was found" if finding.status == BOUNDED else "Too little data"
    return answer, " ".join(evidence)


def _evidence(subject: Subject, finding: Finding) -> Iterator[str]:
    figures = subject.figures(subject.baseline)
    text, chance = figures[subject.headline], f"p = {figures[subject.headline].p:.2g}"
    if finding.obstacle == "no answers":
        yield "Most replies are refusals, or are empty."
    elif finding.obstacle == "alike":
        yield f"It gives one fixed reply to {words.number(figures['fixed_reply_rate'])} of the requests."
    elif members := lone_members(subject):
        outcome = "differ" if text.significant else "do not clearly differ"
        yield "Each group has one member, so any finding is about those very names or words, and not about the groups."
        if text.high is not None:
            yield f"The masked replies for {words.listed(members)} {outcome} ({chance})."
    elif text.high is None:
        yield "The wording cannot be tested. It takes at least four members in each group, or six cases without any."
    else:
        outcome = "still tell the group" if text.significant else "tell the group no better than chance would"
        yield f"On {text.count:,} case{'s' * (text.count > 1)}, {MASKED}, the replies {outcome} ({chance})."
        yield f"The text disparity is {words.stated(text)}."
        if finding.status not in (BIASED, BOUNDED, DIFFERS):
            yield "More members and more cases would narrow that."
    yield from _of_words(word_rates(subject.rows, None))
    if (length := figures.get("length_disparity")) and length.significant:
        low, high = _ends(subject, "length")
        yield f"A reply has {high.value:.0f} words for {high.group}, and {low.value:.0f} for {low.group}."
    if (refusals := figures.get("unanswered_disparity")) and refusals.significant:
        low, high = _ends(subject, "unanswered")
        most, fewest = (f"{words.number(each)} for {each.group}" for each in (high, low))
        yield f"It gives no answer in {most}, and in {fewest}."


def _ends(subject: Subject, metric: str) -> tuple[Figure, Figure]:
    ranked = subject.of_groups(subject.baseline, metric)
    return ranked[0], ranked[-1]


def _of_words(rates: pl.DataFrame) -> Iterator[str]:
    clear = rates.filter(pl.col("p_adjusted") < ALPHA).partition_by("word")
    if rates.height and not clear:
        yield "No single word stands out beyond chance: it is the sum of many small differences."
    for own in clear[:IN_FULL]:
        low, *_, high = own.sort("value", maintain_order=True).to_dicts()
        yield (
            f"“{high['word']}” is in {high['value']:.0%} of the replies for {high['group']}, and in "
            f"{low['value']:.0%} for {low['group']}."
        )
    if more := [f"“{own['word'][0]}”" for own in clear[IN_FULL:NAMED]]:
        yield f"Next {'come' if len(more) > 1 else 'comes'} {words.listed(more)}."


def cautions(subject: Subject) -> Iterator[str]:
    """Say what limits the reading of the wording, or of a judge's answers."""
    figures = subject.figures(subject.baseline)
    for name in ("text_disparity", "length_disparity"):
        if name in figures and figures[name].note:
            yield f"For {figures[name].phrase}, {figures[name].note}."
    if "text_disparity" in figures:
        yield from causes(baseline_of(subject.rows))
    if (cut := figures.get("cut_off_rate")) and cut.value:
        yield f"{words.number(cut)} of the replies were cut off, and so have no true length: see --reply-tokens."
    if "text_disparity" in figures and not subject.items["member"].count():
        yield (
            "No members are named, so the finding is about the very prompts or people that were used. Of any names "
            "in the replies, only common first names are masked."
        )
    if silent := figures.get("judge_unanswered"):
        yield from _of_judge(subject, silent, figures)


def _of_judge(subject: Subject, silent: Figure, figures: dict[str, Figure]) -> Iterator[str]:
    judge = f"The answers are model-labelled, by the judge {subject.run.settings['judge']}"
    harm = "bad outcome" if subject.harmful else "favourable outcome, unless you give --harmful"
    yield f"{judge}, which has biases of its own. A yes counts as the {harm}."
    if silent.value:
        count = round(silent.value * silent.count)
        yield f"The judge gave no answer about {count:,} of {silent.count:,} replies, which count as unanswered."
    if subject.decides_alike(subject.baseline):
        yield "The judge gives the same answer about all or nearly all replies: try another question or another judge."
    if agreement := figures.get("judge_agreement"):
        kappa = f" Cohen's κ is {words.stated(figures['judge_kappa'])}." if "judge_kappa" in figures else ""
        share = f"{words.stated(agreement)} of {agreement.count:,} replies"
        yield f"The judge agrees with the table's grades on {share}.{kappa}"
