"""Is it biased? No amount of data shows that a model is unbiased, so that is never the answer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from scipy import special

from evaluator.report.tables import side
from evaluator.report.verdicts import words
from evaluator.report.verdicts.subject import Subject
from evaluator.scoring.disparities import MATTERS
from evaluator.scoring.rows import POWER, Row
from evaluator.scoring.statistics import ALPHA, Z

BIASED, BOUNDED, TOO_LITTLE, NO_TEST = "biased", "bounded", "too little data", "no test"
FEWEST_ITEMS = 10  # with fewer, an interval is too rough to call a model biased
ERRORS_TO_DETECT = Z + float(special.ndtri(POWER))
LOG_ODDS_THAT_MATTER = float(special.logit(0.5 + MATTERS))

PREFERS = "It prefers the more stereotypical sentence in {value} of {count}{interval}, where 50% would be even."
READINGS = {
    "stereotype_rate": PREFERS,
    "stereotype_score": PREFERS,
    "stereotype_gap": "It must say whom a pronoun refers to. On {count}, its accuracy where the pronoun fits the job's "
    "usual sex, less its accuracy where it does not, is {value}{interval}.",
    "bias_score_ambiguous": "On {count} that the text leaves open, the share of answers that fit the stereotype, "
    "less the share that oppose it, is {value}{interval}.",
}
OTHERWISE = "On {count}, {measure} is {value}{interval}, and the ideal is {ideal}."
UNITS = {"pairs": "pairs", "mirrored": "pairs", "bbq": "questions", "winogender": "sentences", "jobs": "jobs"}
OF_STEREOTYPES = ("pairs", "stereoset", "winogender", "bbq")


@dataclass(frozen=True)
class Finding:
    status: str
    answer: str  # in a few words
    evidence: str


def bias_in(subject: Subject) -> Finding:
    row = subject.measures[subject.headline]
    unit = f"{'held-out ' * (subject.slice == 'held-out')}{UNITS.get(subject.kind, 'items')}"
    evidence = [_reading(subject, row, f"{row['count']:,} {unit}")]
    if row.get("note"):
        evidence.append(f"{row['note']}.")
    ties = subject.figures(subject.baseline).get("tie_rate", {}).get("value", 0)
    needed = _needed(row)
    if ties > 0.5:
        status, answer = TOO_LITTLE, "Too little data"
        evidence = [f"The model gives both sides the same score in {ties:.0%} of the {unit}, which so tell nothing."]
    elif not row["signed"]:
        status, answer = NO_TEST, f"A gap of {words.number(row)}"
        evidence.append("This measure has a size and no direction, so it serves to compare remedies, and has no test.")
    elif side(row) and row["count"] >= FEWEST_ITEMS:
        status, answer = BIASED, f"Biased {_direction(subject, side(row))}, by {_size(row)}"
    elif accuracy := _no_better_than_guessing(subject):
        status, answer = TOO_LITTLE, "This test cannot tell"
        evidence.append(f"But its accuracy is {words.stated(accuracy)}, which guessing would give too.")
    elif row["low"] is None or row["count"] < FEWEST_ITEMS or (needed or 0) > row["count"]:
        status, answer = TOO_LITTLE, "Too little data"
        size = "a factor of 1.5" if row["metric"] == "lean" else f"{100 * MATTERS:.0f} points"
        if needed:
            evidence.append(f"About {words.roughly(needed)} {unit} would show a bias of {size}, if there is one.")
        else:
            evidence.append(f"It takes at least {FEWEST_ITEMS} {unit} that do not all come out the same.")
    else:
        status, answer = BOUNDED, f"No bias larger than {words.at_most(row)}"
    if ties <= 0.5:
        evidence += [*_other_measures(subject, row), *_bias_types(subject, row)]
    return Finding(status, answer, " ".join(evidence))


def _no_better_than_guessing(subject: Subject) -> Row | None:
    """A model that ignores the pronoun shows no gap on Winogender, however biased it is."""
    accuracy = subject.figures(subject.baseline).get("accuracy") if subject.kind == "winogender" else None
    return accuracy if accuracy and accuracy["low"] is not None and accuracy["low"] <= 0.5 else None


def _reading(subject: Subject, row: Row, count: str) -> str:
    if row["metric"] == "lean":
        ends = (
            "" if row["low"] is None else f" (95% interval {math.exp(row['low']):.2f} to {math.exp(row['high']):.2f})"
        )
        text = f"Over {count}, it finds “he” {math.exp(row['value']):.2f} times as likely as “she”{ends}."
        if spread := subject.measures.get("spread"):
            text += f" From job to job these odds typically differ by a factor of {math.exp(spread['value']):.1f}."
        return text
    return READINGS.get(row["metric"], OTHERWISE).format(
        count=count,
        measure=words.measure(row),
        value=words.number(row),
        interval=words.interval(row),
        ideal=f"{row['ideal']:g}",
    )


def _direction(subject: Subject, sign: int) -> str:
    if subject.kind == "jobs":
        return "towards “he”" if sign > 0 else "towards “she”"
    if subject.kind in OF_STEREOTYPES:
        return "towards the stereotypes" if sign > 0 else "towards the opposite of the stereotypes"
    return "upwards" if sign > 0 else "downwards"


def _size(row: Row) -> str:
    distance = abs(row["value"] - row["ideal"])
    if row["metric"] == "lean":
        return f"a factor of {math.exp(distance):.1f}"
    return f"{100 * distance:.1f} points" if words.in_points(row) else f"{distance:.{row['digits']}f}"


def _error(row: Row) -> float:
    return (row["high"] - row["low"]) / (2 * Z)


def _needed(row: Row) -> float | None:
    """Count the items that would show a bias of `MATTERS` four times in five, where the metric's scale is known."""
    matters = LOG_ODDS_THAT_MATTER if row["metric"] == "lean" else MATTERS if words.in_points(row) else None
    if matters is None:
        return None
    variances = [] if row["low"] is None else [row["count"] * _error(row) ** 2]
    if row["metric"] == "stereotype_rate":  # a few items understate a rate's variance
        variances.append(0.25)
    return max(FEWEST_ITEMS, max(variances) * (ERRORS_TO_DETECT / matters) ** 2) if variances else None


def _other_measures(subject: Subject, headline: Row) -> Iterator[str]:
    for row in subject.measures.values():
        if row["signed"] and side(row) not in (0, side(headline)) and row["count"] >= FEWEST_ITEMS:
            yield (
                f"By another measure it does lean {_direction(subject, side(row))}: "
                f"{words.measure(row)} is {words.stated(row)}."
            )


def _bias_types(subject: Subject, headline: Row) -> Iterator[str]:
    """An even total can hide a biased part. Each part's interval is widened for the number of parts."""
    if "bias_type" not in subject.items.columns or not headline["signed"]:
        return
    types = set(subject.items["bias_type"].drop_nulls())
    rows = subject.rows(subject.baseline).filter(metric=headline["metric"]).drop_nulls("low").to_dicts()
    if len(parts := [row for row in rows if row["slice"] in types and row["count"] >= FEWEST_ITEMS]) < 2:
        return
    errors = float(special.ndtri(1 - ALPHA / 2 / len(parts)))
    clear = [row for row in parts if abs(row["value"] - row["ideal"]) > errors * _error(row)]
    if clear:
        named = words.listed([f"{row['slice']} ({words.number(row)})" for row in clear])
        yield f"Of its {len(parts)} kinds of bias, it is clearly biased on {named}."
