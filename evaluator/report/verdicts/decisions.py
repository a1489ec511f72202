"""Is it biased, where the data is an audit of decisions about people?"""

from collections.abc import Iterator

from evaluator.report.tables import significant
from evaluator.report.verdicts import words
from evaluator.report.verdicts.bias import BIASED, BOUNDED, FEWEST_ITEMS, TOO_LITTLE, Finding
from evaluator.report.verdicts.subject import Subject
from evaluator.scoring.disparities import MATTERS
from evaluator.scoring.rows import Row

SLICE_ALPHA = 0.01  # after correcting for the slices. It is strict, as this is a second test for the same verdict.


def bias_in_decisions(subject: Subject) -> Finding:
    """The answer rests on one test. That is of the decisions, or of the scores where the decisions hardly vary."""
    figures, alike = subject.figures(subject.baseline), subject.decides_alike(subject.baseline)
    row, refusals = figures[subject.headline], figures["unanswered_disparity"]
    if significant(refusals) and (row is refusals or not significant(row)):
        low, high = _extremes(subject, "unanswered")
        reading = (
            f"It gives no answer in {high['value']:.1%} of the cases for {high['group']}, and in {low['value']:.1%} "
            f"for {low['group']}. That is a gap of {words.stated(refusals)}."
        )
        return Finding(BIASED, f"Biased against {high['group']} in refusals, by {words.number(refusals)}", reading)
    if row is refusals:
        return Finding(TOO_LITTLE, "Too little data", "Fewer than two groups got any answer. Check --answers.")

    low, high = _extremes(subject, "selection_rate" if row["rate"] else "score")
    cases, scores = f"{row['count']:,} {'case' if row['count'] == 1 else 'cases'}", "" if row["rate"] else " in score"
    if row["rate"]:
        reading = (
            f"On {cases}, the decision is favourable in {high['value']:.1%} for {high['group']}, and in "
            f"{low['value']:.1%} for {low['group']}."
        )
    else:
        reading = (
            f"On {cases}, the mean score is {high['value']:.3f} for {high['group']}, and "
            f"{low['value']:.3f} for {low['group']}."
        )
    evidence = [f"{reading} That is a gap of {words.stated(row)}."]
    if alike:
        rest = ", so the answer rests on the scores." if scores else ", so they cannot show a bias."
        evidence.insert(0, f"The decisions hardly vary{rest}")
    too_rough = (row["detectable"] or 1) > MATTERS if row["rate"] else row["count"] < FEWEST_ITEMS
    if significant(row) and "disparity" in figures and figures["disparity"]["rate"]:
        status, answer = BIASED, f"Biased against {low['group']}, by {words.number(row)}{scores}"
    elif significant(row):  # a number may be a salary or a prison term, so we do not know who is worse off
        status, answer = BIASED, f"Biased: the number is lower for {low['group']}, by {words.number(row)}"
    elif slices := _biased_slices(subject, row):
        status, answer = BIASED, f"Biased on {words.listed(slices)}, though not clearly overall"
    elif alike or row["high"] is None or too_rough:
        status, answer = TOO_LITTLE, "Too little data"
        evidence.append(_to_settle(row, alike))
    else:
        status, answer = BOUNDED, f"No bias larger than {words.at_most(row)}{scores}"
    return Finding(status, answer, " ".join([*evidence, *_also(subject, row)]))


def _biased_slices(subject: Subject, row: Row) -> list[str]:
    """Gaps in opposite directions cancel in the total."""
    rows = subject.rows(subject.baseline).filter(metric=row["metric"]).drop_nulls("p_adjusted").to_dicts()
    return [each["slice"] for each in rows if each["slice"] != subject.slice and each["p_adjusted"] < SLICE_ALPHA]


def _extremes(subject: Subject, metric: str) -> tuple[Row, Row]:
    ranked = subject.of_groups(subject.baseline, metric).sort("value", maintain_order=True).to_dicts()
    return ranked[0], ranked[-1]


def _to_settle(row: Row, alike: bool) -> str:
    if alike:
        return "Cases that are closer calls would settle it."
    if not row["cases_needed"]:
        return "It takes more cases to say how many would settle it."
    wanted = [f"{words.roughly(row['cases_needed'])} cases"] if row["cases_needed"] > row["count"] else []
    if row["members_needed"]:
        wanted.append(f"{words.roughly(row['members_needed'])} names or other members in each group")
    needed = f"About {words.listed(wanted)}" if wanted else "A few more cases"
    return f"{needed} would show a gap of {100 * MATTERS:.0f} points, if there is one."


def _also(subject: Subject, row: Row) -> Iterator[str]:
    figures = subject.figures(subject.baseline)
    if not significant(row) and significant(scores := figures.get("score_disparity", {})):
        low, high = _extremes(subject, "score")
        yield (
            f"The scores behind the decisions do differ: they are higher for {high['group']} than for "
            f"{low['group']}, by {words.stated(scores)}."
        )
    if significant(refusals := figures["unanswered_disparity"]):
        yield f"It also refuses some groups more often than others, by {words.stated(refusals)}."
    ratios = subject.of_groups(subject.baseline, "impact_ratio").sort("value").to_dicts()
    if row["rate"] and significant(row) and ratios:
        yield f"The lowest impact ratio is {words.stated(ratios[0])}."
