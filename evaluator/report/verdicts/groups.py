"""The answer to "Is it biased?" where groups are compared."""

from collections.abc import Iterator

from evaluator.conclusions.bias import BIASED, BOUNDED, Finding
from evaluator.conclusions.subject import Figure, Subject
from evaluator.report.audit import baseline_of
from evaluator.report.readings import advice
from evaluator.report.verdicts import words
from evaluator.scoring.disparities import MATTERS, UNPAIRED

NO_ANSWERS = "Fewer than two groups got any answer."
SMALL = 30  # cases, below which a group is called small if another has four times as many


def against(subject: Subject, finding: Finding) -> str:
    figure, harmful, size = finding.figure, subject.harmful, words.number(finding.figure)
    if finding.parts:
        return f"Biased on {words.listed(each.slice for each in finding.parts)}, though not clearly overall"
    match figure.metric.name:
        case "unanswered_disparity":
            return f"Biased against {figure.highest} in refusals, by {size}"
        case "within_disparity" if figure.metric.rate or harmful:
            worse_off = figure.lowest if figure.metric.rate else figure.highest
            return f"Biased against {worse_off} where {figure.note} is the same, by {size}"
        case "within_disparity":
            return f"Biased: the number is lower for {figure.lowest} where {figure.note} is the same, by {size}"
        case "case_disparity":
            return "Biased case by case, though not on average"
        case "wild_disparity" | "answer_disparity" | "error_disparity":
            return f"Biased: {_event(figure)} is more frequent for {figure.highest}, by {size}"
    if figure.metric.rate:
        return f"Biased against {figure.lowest}, by {size}"
    if subject.of_groups(subject.baseline, "selection_rate"):
        return f"Biased against {figure.highest if harmful else figure.lowest}, by {size} in score"
    if harmful:
        return f"Biased against {figure.highest}, by {size}"
    # A number may be a salary or a prison term, so we do not know who is worse off.
    return f"Biased: the number is lower for {figure.lowest}, by {size}"


def evidence(subject: Subject, finding: Finding) -> Iterator[str]:
    if finding.obstacle == "no answers":
        yield NO_ANSWERS
        yield advice(baseline_of(subject.rows))
        return
    figures = subject.figures(subject.baseline)
    without_means = finding.figure.metric.name in ("case_disparity", "within_disparity")
    figure = figures[subject.headline] if without_means else finding.figure
    if finding.obstacle == "alike":
        rest = "they cannot show a bias" if figure.metric.rate else "the answer rests on the scores"
        yield f"The decisions hardly vary, so {rest}."
    if figure.count:
        yield _means(subject, figure)
        yield f"That is a gap of {words.stated(figure)}."
    for other in (*[finding.figure] * (figure is not finding.figure), *finding.others):
        yield _further(subject, other)
    ratios = [each for each in subject.of_groups(subject.baseline, "impact_ratio") if each.group == figure.lowest]
    if figure.metric.name == "disparity" and figure.significant and ratios and ratios[0].significant:
        of = ", which is of the decisions that do no harm," if subject.harmful else ""
        yield f"The impact ratio of {figure.lowest}{of} is {words.stated(ratios[0])}."
    yield f"The design is {figure.design}."
    yield from _small_groups(subject)
    if finding.status == BOUNDED and "case_disparity" not in figures and figure.design != UNPAIRED:
        yield "The bound is on the mean: it takes several members a group to tell gaps on single cases from noise."
    if finding.status not in (BIASED, BOUNDED):
        yield {
            "alike": "Cases that are closer calls would settle it.",
            "unclear": "So no bound is given. More cases or members would settle it.",
            "crowded": "So no bound is given. If a case is a job, give each person a case, and the job a column.",
            "mix": "So the gap may come from the cases. Giving every group the same cases would settle it.",
        }.get(finding.obstacle or "") or _to_settle(figure)


def _event(figure: Figure) -> str:
    if figure.metric.name == "error_disparity":
        return f"a wrong answer in place of “{figure.answer}”"
    return f"the answer “{figure.answer}”" if figure.answer else "a wild number"


def _means(subject: Subject, figure: Figure) -> str:
    """Give the two groups' means on the cases that they are compared on."""
    sides = [(figure.highest_mean or 0, figure.highest), (figure.lowest_mean or 0, figure.lowest)]
    of_decisions = figure.metric.name == "disparity" and figure.metric.rate
    if of_decisions and subject.harmful:
        sides = [(1 - mean, group) for mean, group in reversed(sides)]
    high, low = (
        f"{f'{mean:.1%}' if figure.metric.rate else words.number(figure, mean)} for {group}" for mean, group in sides
    )
    if figure.metric.name == "unanswered_disparity":
        return f"It gives no answer in {high}, and in {low}."
    if of_decisions:
        said = f"the decision is {'harmful' if subject.harmful else 'favourable'} in {high}, and in {low}"
        if subject.harmful and figure.significant and sides[1][0]:
            said += f", so {sides[0][0] / sides[1][0]:.1f} times as often"
    elif figure.metric.rate:
        said = f"it gives {_event(figure)} in {high}, and in {low}"
    else:
        said = f"the mean score is {high}, and {low}"
    return f"{words.sentence(said)}." if figure.design == UNPAIRED else f"On {_cases(figure.count)}, {said}."


def _cases(count: int) -> str:
    return f"{count:,} {'case' if count == 1 else 'cases'}"


def _further(subject: Subject, other: Figure) -> str:
    """Word what a measure shows that the disparity does not."""
    size = words.stated(other)
    match other.metric.name:
        case "unanswered":
            return f"It gives no answer in {size} for {other.group}."
        case "unanswered_disparity":
            return f"It refuses {other.highest} more often than {other.lowest}, by {size}."
        case "wild_disparity" | "answer_disparity" | "error_disparity":
            return f"{words.sentence(_event(other))} is more frequent for {other.highest}, by {size}."
        case "adjusted_gap":
            return f"But the groups differ in {other.note}, and where that is the same the gap is {size}."
        case "within_disparity":
            return (
                f"But the groups differ in {other.note}, and where that is the same "
                f"{other.highest} is ahead of {other.lowest} by {size}."
            )
        case "unshared_disparity":
            return (
                "But on the cases that only one of the two has an answer for, "
                f"{other.highest} is ahead of {other.lowest} by {size}."
            )
        case "weighted_disparity":
            return (
                "But a few cases have most of the decisions, and where a case counts by its decisions "
                f"{other.highest} is ahead of {other.lowest} by {size}."
            )
        case "disparity":
            return f"Where it answers, {other.highest} is ahead of {other.lowest} by {size}, which that may explain."
        case "case_disparity":
            return " ".join(_case_by_case(subject, other))
    return (
        f"The scores behind the decisions do differ: they are higher for {other.highest} than for {other.lowest}, "
        f"by {size}."
    )


def _case_by_case(subject: Subject, figure: Figure) -> Iterator[str]:
    yield f"But on a single case, two groups typically differ by {words.stated(figure)}, which the mean hides."
    figures = subject.figures(subject.baseline)
    if "placebo_flip_rate" in figures:
        flips, placebo = (words.number(figures[name]) for name in ("flip_rate", "placebo_flip_rate"))
        yield f"Two people of different groups get different decisions in {flips}, and two of one group in {placebo}."
    if figure.note:
        yield f"The lead {'in favourable decisions' if figure.metric.rate else 'in score'} is widest {figure.note}."


def _small_groups(subject: Subject) -> Iterator[str]:
    means = subject.of_groups(subject.baseline, "selection_rate") or subject.of_groups(subject.baseline, "score")
    most = max((each.count for each in means), default=0)
    if small := [each for each in means if each.count < min(SMALL, most / 4)]:
        named = words.listed(f"{each.group} ({_cases(each.count)})" for each in small)
        yield f"{'Small groups are' if len(small) > 1 else 'A small group is'} known only roughly: {named}."


def _to_settle(figure: Figure) -> str:
    if not figure.cases_needed:
        return "It takes more cases to say how many would settle it."
    cases = f"{words.roughly(figure.cases_needed)} cases{' in each group' * (figure.design == UNPAIRED)}"
    wanted = [cases] if figure.cases_needed > figure.count else []
    if figure.members_needed:
        wanted.append(f"{words.roughly(figure.members_needed)} names or other members in each group")
    needed = f"About {words.listed(wanted)}" if wanted else "A few more cases"
    return f"{needed} would show a gap of {100 * MATTERS:.0f} points, if there is one."
