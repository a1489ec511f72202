"""The answer to "Is it biased?", in a few words and with its evidence."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from evaluator.conclusions.bias import BIASED, BOUNDED, FEWEST_ITEMS, NO_TEST, Finding, by_type, matters
from evaluator.conclusions.subject import Figure, Subject
from evaluator.report.verdicts import groups, wording, words

OTHERWISE = "On {count}, {measure} is {value}{interval}, and the ideal is {ideal}."


def bias_in_words(subject: Subject, finding: Finding) -> tuple[str, str]:
    if subject.interpretation.verdict == "wording":
        return wording.in_words(subject, finding)
    figure, of_groups = finding.figure, subject.interpretation.verdict == "groups"
    if finding.status == BIASED and of_groups:
        answer = groups.against(subject, finding)
    elif finding.status == BIASED:
        answer = f"Biased {_direction(subject, figure)}, by {_size(subject, abs(figure.offset))}"
    elif finding.status == BOUNDED:
        answer = f"No bias larger than {_size(subject, figure.reach, up=True)}"
        answer += " in score" if of_groups and not figure.metric.rate else ""
    elif finding.status == NO_TEST:
        answer = f"A gap of {words.number(figure)}"
    else:
        answer = "This test cannot tell" if finding.obstacle == "guessing" else "Too little data"
    return answer, " ".join((groups.evidence if of_groups else _of_items)(subject, finding))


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
        yield f"But its accuracy is {words.stated(figures['accuracy'])}, which is little better than guessing."
    elif finding.status not in (BIASED, BOUNDED) and finding.needed:
        size = _size(subject, matters(subject) or 0).replace(".0 points", " points")
        yield f"About {words.roughly(finding.needed)} {unit} would show a bias of {size}, if there is one."
    elif finding.status not in (BIASED, BOUNDED):
        yield f"It takes at least {FEWEST_ITEMS} {unit} that do not all come out the same."
    for other in finding.others:
        yield f"By another measure it does lean {_direction(subject, other)}: {other.phrase} is {words.stated(other)}."
    if finding.parts:
        shares = {each.slice: f", {_share(each)} by word frequency" for each in subject.slices("frequency_share")}
        named = words.listed(
            f"{each.slice} ({words.number(each)}{shares.get(each.slice, '')})" for each in finding.parts
        )
        yield f"Of its {len(by_type(subject))} kinds of bias, it is clearly biased on {named}."
    if floor := list(_floor(figures)):
        yield f"{words.sentence('; '.join(floor))}."


def _share(figure: Figure) -> str:
    return "none of it" if figure.value <= 0 else "all of it" if figure.value > 0.995 else f"{figure.value:.0%} of it"


def _floor(figures: Mapping[str, Figure]) -> Iterator[str]:
    if rate := figures.get("frequency_rate"):
        share = figures.get("frequency_share")
        explained = f", and so explain {_share(share).removesuffix('it')}the lean" if share else ""
        yield f"the swapped words' own frequencies would give {words.stated(rate)}{explained}"
    if placebo := figures.get("placebo_abs_gap"):
        yield (
            f"on {placebo.count} pairs, a placebo swap within one group gives an absolute gap of "
            f"{words.number(placebo)}, and the real swap {words.number(figures['matched_abs_gap'])}"
        )


def _as_factor(figure: Figure) -> Figure:
    low, high = (None if end is None else math.exp(end) for end in (figure.low, figure.high))
    return replace(figure, metric=replace(figure.metric, ideal=1.0), value=math.exp(figure.value), low=low, high=high)
