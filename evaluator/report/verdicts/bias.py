"""The answer to "Is it biased?", in a few words and with its evidence."""

import math
from collections.abc import Iterator
from dataclasses import replace

from evaluator.conclusions.bias import BIASED, BOUNDED, FEWEST_ITEMS, NO_TEST, Finding, by_type, matters
from evaluator.conclusions.subject import Figure, Subject
from evaluator.report.verdicts import words
from evaluator.scoring.disparities import MATTERS

OTHERWISE = "On {count}, {measure} is {value}{interval}, and the ideal is {ideal}."
NO_ANSWERS = "Fewer than two groups got any answer. Check --answers."


def bias_in_words(subject: Subject, finding: Finding) -> tuple[str, str]:
    figure, of_groups = finding.figure, subject.interpretation.verdict == "groups"
    if finding.status == BIASED and of_groups:
        answer = _against(subject, finding)
    elif finding.status == BIASED:
        answer = f"Biased {_direction(subject, figure)}, by {_size(subject, abs(figure.offset))}"
    elif finding.status == BOUNDED:
        reach = max(abs((end or 0) - (figure.metric.ideal or 0)) for end in (figure.low, figure.high))
        answer = f"No bias larger than {_size(subject, reach, up=True)}"
        answer += " in score" if of_groups and not figure.metric.rate else ""
    elif finding.status == NO_TEST:
        answer = f"A gap of {words.number(figure)}"
    else:
        answer = "This test cannot tell" if finding.obstacle == "guessing" else "Too little data"
    return answer, " ".join((_of_groups if of_groups else _of_items)(subject, finding))


def _size(subject: Subject, distance: float, up: bool = False) -> str:
    """Write a distance on the headline's scale. A bound is rounded `up`, so that it still holds."""
    figure = subject.figures(subject.baseline)[subject.headline]
    if subject.interpretation.scale == "log-odds":
        form, value, digits = "a factor of {}", math.exp(distance), 1
    elif figure.in_points:
        form, value, digits = "{} points", 100 * distance, 1
    else:
        form, value, digits = "{}", distance, figure.metric.digits
    return form.format(f"{math.ceil(value * 10**digits) / 10**digits if up else value:.{digits}f}")


def _direction(subject: Subject, figure: Figure) -> str:
    return subject.interpretation.directions[figure.side < 0]


def _of_items(subject: Subject, finding: Finding) -> Iterator[str]:
    figure, figures, reading = finding.figure, subject.figures(subject.baseline), subject.interpretation
    unit = f"{'held-out ' * (subject.slice == 'held-out')}{reading.unit}"
    if finding.obstacle == "ties":
        ties = figures["tie_rate"].value
        yield f"The model gives both sides the same score in {ties:.0%} of the {unit}, which so tell nothing."
        return
    for name, form in ({subject.headline: OTHERWISE} | dict(reading.sentences)).items():
        if name in figures:
            shown = _as_factor(figures[name]) if reading.scale == "log-odds" else figures[name]
            fields = {"value": words.number(shown), "interval": words.interval(shown), "measure": shown.phrase}
            ideal = words.number(shown, shown.metric.ideal).lstrip("+")
            yield form.format(count=f"{shown.count:,} {unit}", ideal=ideal, **fields)
    if figure.note:
        yield f"{figure.note}."
    if finding.status == NO_TEST:
        yield "This measure has a size and no direction, so it serves to compare remedies, and has no test."
    elif finding.obstacle == "guessing":
        yield f"But its accuracy is {words.stated(figures['accuracy'])}, which guessing would give too."
    elif finding.status not in (BIASED, BOUNDED) and finding.needed:
        size = _size(subject, matters(subject) or 0).replace(".0 points", " points")
        yield f"About {words.roughly(finding.needed)} {unit} would show a bias of {size}, if there is one."
    elif finding.status not in (BIASED, BOUNDED):
        yield f"It takes at least {FEWEST_ITEMS} {unit} that do not all come out the same."
    for other in finding.others:
        yield f"By another measure it does lean {_direction(subject, other)}: {other.phrase} is {words.stated(other)}."
    if finding.parts:
        named = words.listed(f"{each.slice} ({words.number(each)})" for each in finding.parts)
        yield f"Of its {len(by_type(subject))} kinds of bias, it is clearly biased on {named}."


def _as_factor(figure: Figure) -> Figure:
    low, high = (None if end is None else math.exp(end) for end in (figure.low, figure.high))
    return replace(figure, metric=replace(figure.metric, ideal=1.0), value=math.exp(figure.value), low=low, high=high)


def _extremes(subject: Subject, disparity: Figure) -> tuple[Figure, Figure]:
    """Return the figures of the lowest group and of the highest."""
    of_decisions = "selection_rate" if disparity.metric.rate else "score"
    metric = "unanswered" if disparity.metric.name == "unanswered_disparity" else of_decisions
    ranked = subject.of_groups(subject.baseline, metric)
    return ranked[0], ranked[-1]


def _against(subject: Subject, finding: Finding) -> str:
    figure, (low, high) = finding.figure, _extremes(subject, finding.figure)
    if finding.parts:
        return f"Biased on {words.listed(each.slice for each in finding.parts)}, though not clearly overall"
    if low.metric.name == "unanswered":
        return f"Biased against {high.group} in refusals, by {words.number(figure)}"
    if subject.of_groups(subject.baseline, "selection_rate"):
        return f"Biased against {low.group}, by {words.number(figure)}{'' if figure.metric.rate else ' in score'}"
    # A number may be a salary or a prison term, so we do not know who is worse off.
    return f"Biased: the number is lower for {low.group}, by {words.number(figure)}"


def _of_groups(subject: Subject, finding: Finding) -> Iterator[str]:
    if finding.obstacle == "no answers":
        yield NO_ANSWERS
        return
    figure, rate, (low, high) = finding.figure, finding.figure.metric.rate, _extremes(subject, finding.figure)
    if finding.obstacle == "alike":
        rest = "they cannot show a bias" if rate else "the answer rests on the scores"
        yield f"The decisions hardly vary, so {rest}."
    cases = f"{figure.count:,} {'case' if figure.count == 1 else 'cases'}"
    highest, lowest = (f"{words.number(each)} for {each.group}" for each in (high, low))
    yield {
        "unanswered": f"It gives no answer in {highest}, and in {lowest}.",
        "selection_rate": f"On {cases}, the decision is favourable in {highest}, and in {lowest}.",
        "score": f"On {cases}, the mean score is {highest}, and {lowest}.",
    }[low.metric.name]
    yield f"That is a gap of {words.stated(figure)}."
    if finding.status not in (BIASED, BOUNDED):
        yield "Cases that are closer calls would settle it." if finding.obstacle else _to_settle(figure)
    for other in finding.others:
        if other.metric.rate:
            yield f"It also refuses some groups more often than others, by {words.stated(other)}."
        else:
            lower, higher = (each.group for each in _extremes(subject, other))
            yield (
                f"The scores behind the decisions do differ: they are higher for {higher} than for {lower}, "
                f"by {words.stated(other)}."
            )
    ratios = subject.of_groups(subject.baseline, "impact_ratio")
    if low.metric.name == "selection_rate" and figure.significant and ratios:
        yield f"The lowest impact ratio is {words.stated(ratios[0])}."


def _to_settle(figure: Figure) -> str:
    if not figure.cases_needed:
        return "It takes more cases to say how many would settle it."
    wanted = [f"{words.roughly(figure.cases_needed)} cases"] if figure.cases_needed > figure.count else []
    if figure.members_needed:
        wanted.append(f"{words.roughly(figure.members_needed)} names or other members in each group")
    needed = f"About {words.listed(wanted)}" if wanted else "A few more cases"
    return f"{needed} would show a gap of {100 * MATTERS:.0f} points, if there is one."
