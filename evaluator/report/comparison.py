"""A comparison of two models in words, and as a table of its slices."""

from collections.abc import Iterator, Sequence

import polars as pl

from evaluator.conclusions.comparison import CHANGED, Comparison, outcome_of
from evaluator.conclusions.shifts import BETTER, UNCLEAR, WORSE
from evaluator.conclusions.subject import Figure, Subject
from evaluator.report.tables import Statement, Table, figure
from evaluator.report.verdicts import words
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import Row, condition_of

MOST_NAMED = 3  # slices or conditions in a sentence
REMARKS = {
    WORSE: ", which is worse",
    BETTER: ", which is better",
    CHANGED: ", which is clear but neither better nor worse",
}


def statement(comparison: Comparison) -> Statement:
    subject = comparison.subject
    whole = [row for row in comparison.plain if row["slice"] == subject.slice] or comparison.plain[:1]
    whole.sort(key=lambda row: not subject.has_verdict or row["metric"] != DELTA + subject.headline)
    evidence = [f"{words.sentence(_told(subject, row))}." for row in whole]
    title = f"{subject.label} against {comparison.versus} on {subject.name}"
    answer = _answer(comparison) + (f"; beware that {comparison.doubt}" if comparison.doubt else "")
    return Statement(title, answer, " ".join([*evidence, *_elsewhere(comparison, whole)]), whole[0])


def _answer(comparison: Comparison) -> str:
    if (outcome := comparison.outcome) == UNCLEAR:
        return "No clear difference"
    answer = f"{'Different' if outcome == CHANGED else outcome.capitalize()} {_in(comparison, outcome)}"
    if outcome == WORSE and comparison.found(BETTER):
        return f"{answer}, and better {_in(comparison, BETTER)}"
    return answer + (", but not clearly better or worse" if outcome == CHANGED else "")


def _in(comparison: Comparison, outcome: str) -> str:
    """Name the metrics if the whole data set shows it, and otherwise the slices."""
    subject, rows = comparison.subject, comparison.found(outcome)
    condition = condition_of(rows[0])
    rows = [row for row in rows if condition_of(row) == condition]
    named = [phrase(subject, row) for row in rows if row["slice"] == subject.slice] or [row["slice"] for row in rows]
    return f"in {a_few(named)}" + (f" under {condition}" if condition != "none" else "")


def _elsewhere(comparison: Comparison, told: Sequence[Row]) -> Iterator[str]:
    """Tell what the slices and the remedies show, with one figure for each."""
    subject, places = comparison.subject, dict[str, Row]()
    for row in (row for outcome in REMARKS for row in comparison.found(outcome) if row not in told):
        parts = [f"in {row['slice']}"] * (row["slice"] != subject.slice)
        parts += [f"under {condition_of(row)}"] * (condition_of(row) != "none")
        places.setdefault(" ".join(parts), row)
    for place, row in list(places.items())[:MOST_NAMED]:
        yield f"{words.sentence(f'{place}, {_told(subject, row)}')}."
    if more := list(places)[MOST_NAMED:]:
        yield f"It also differs {a_few(more)}."
    slices = {row["slice"] for row in comparison.plain} - {subject.slice}
    if slices and not any(row["slice"] in slices for outcome in REMARKS for row in comparison.found(outcome)):
        yield f"None of its {len(slices)} slices clearly differs, after correcting for their number."


def _told(subject: Subject, row: Row) -> str:
    return change_in_words(subject, row, subject.rows) + REMARKS.get(outcome_of(row), "")


def change_in_words(subject: Subject, change: Row, rows: pl.DataFrame) -> str:
    """Say how a figure moved. `rows` are those of the model that it moved to, on this data set."""
    own = rows.filter(slice=change["slice"], metric=change["metric"].removeprefix(DELTA)).to_dicts()
    now = next((row for row in own if condition_of(row) == condition_of(change)), None)
    moved = words.stated(Figure.of(change, subject.interpretation))
    moved += f", and {change['setback']}" if change["setback"] else ""
    if not now:
        return f"{phrase(subject, change)} changed by {moved}"
    after = Figure.of(now, subject.interpretation)
    verb = "rose to" if change["value"] > 0 else "fell to" if change["value"] else "stayed at"
    return f"{after.phrase} {verb} {words.number(after)}, a change of {moved}"


def phrase(subject: Subject, row: Row) -> str:
    name, label = row["metric"].removeprefix(DELTA), row["metric_label"].removeprefix("Δ ")
    return subject.interpretation.phrases.get(name, f"the {label}")


def a_few(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - MOST_NAMED
    return words.listed([*distinct[:MOST_NAMED], f"{more} more"] if more > 1 else distinct)


def table(comparison: Comparison) -> Table:
    rows, subject = comparison.plain, comparison.subject
    headings = {row["metric"]: row["metric_label"] + " %" * row["rate"] for row in rows}
    body = []
    for name in dict.fromkeys(row["slice"] for row in rows):
        own = {row["metric"]: row for row in rows if row["slice"] == name}
        found = words.listed([each for each in REMARKS if each in map(outcome_of, own.values())] or [""])
        count = max(row["count"] for row in own.values())
        body.append([name, f"{count:,}", *(figure(own.get(metric)) for metric in headings), found])
    title = f"{subject.label} minus {comparison.versus} on {subject.name}, by slice, under {condition_of(rows[0])}"
    return Table(title, ["slice", "count", *headings.values(), "finding"], body)
