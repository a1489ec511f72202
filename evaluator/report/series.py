"""A training's checkpoints in words, as a table, and as charts against the step."""

from collections.abc import Iterator

import altair as alt
import polars as pl

from evaluator.conclusions.series import CLEAR, Series
from evaluator.conclusions.subject import Figure, Subject
from evaluator.report.charts import FREE, dashed
from evaluator.report.comparison import MOST_NAMED, change_in_words, phrase
from evaluator.report.drawing import BLUE, COLOURS, Chart, Drawn
from evaluator.report.tables import Statement, Table, figure
from evaluator.report.verdicts import words
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import Row

LEADING = "steps"  # the name of the charts that stand beside the words
KEYS = ["step", "slice", "metric"]
LEGEND = "A band is the 95% interval of the paired change from the dashed line, and a diamond is a clear change"


def statements(series: Series) -> Iterator[Statement]:
    """Say for each data set when it first changed. The `row` is that change, or else the last step's difference."""
    for subject in series.subjects:
        title, changes = f"{series.name} on {subject.name}", list(series.onsets(subject).values())
        blank = series.first_blank(subject)
        doubt = f"; beware that at step {blank[0]:,} {blank[1]}" if blank else ""
        if not changes:
            own = series.changes.filter(dataset=subject.name, kind=subject.kind, slice=subject.slice)
            last = own.filter(pl.col("step") == pl.col("step").max()).to_dicts()
            row = min(last, key=lambda row: not subject.has_verdict or row["metric"] != DELTA + subject.headline)
            evidence = f"By then {_told(series, subject, row)}. {_method(series)}"
            answer = "No clear change" if series.is_tested(subject) else "Too little data to test a change"
            yield Statement(title, f"{answer} up to step {row['step']:,}{doubt}", evidence, row)
            continue
        first, *later = changes[0]
        answer = f"{words.sentence(phrase(subject, first))} first changed clearly {_when(subject, first)}{doubt}"
        parts = [f"There {_told(series, subject, first)}."]
        if later:
            moves = [f"{'rose' if row['up'] else 'fell'} {_when(subject, row)}" for row in later]
            more = [f"changed {len(moves) - MOST_NAMED} more time(s)"] * (len(moves) > MOST_NAMED)
            parts.append(f"It also clearly {words.listed([*moves[:MOST_NAMED], *more])}.")
        parts += [
            f"{words.sentence(phrase(subject, row))} first changed clearly {_when(subject, row)}, by "
            f"{words.stated(Figure.of(row, subject.interpretation))}."
            for row, *_ in changes[1:]
        ]
        yield Statement(title, answer, " ".join([*parts, _method(series)]), first)


def _told(series: Series, subject: Subject, row: Row) -> str:
    point = next(each for each in series.points if each.step == row["step"])
    return change_in_words(subject, row, point.rows(subject))


def _when(subject: Subject, row: Row) -> str:
    return f"at step {row['step']:,} {'overall' if row['slice'] == subject.slice else 'in ' + row['slice']}"


def _method(series: Series) -> str:
    return (
        f"Each checkpoint is held against {series.points[0].label}, after correcting for all "
        f"{series.changes['p'].count():,} tests of steps, slices and measures."
    )


def _values(series: Series, subject: Subject) -> pl.DataFrame:
    """Join each checkpoint's figure with the `first` one's, and with its `change`, which `low` and `high` bound."""
    changes = series.changes.filter(dataset=subject.name, kind=subject.kind).select(
        "step", "slice", pl.col("metric").str.strip_prefix(DELTA), "low", "high", change="value", clear=CLEAR
    )
    rows = pl.concat([point.rows(subject) for point in series.points], how="diagonal_relaxed").drop("low", "high")
    first = rows.filter(step=series.points[0].step).select("slice", "metric", first="value")
    tested = rows.join(first.join(changes, on=KEYS[1:], how="semi"), on=KEYS[1:], maintain_order="left")
    return tested.join(changes, on=KEYS, how="left", maintain_order="left")


def tables(series: Series) -> Iterator[tuple[Statement, Table]]:
    """Give each step's changes on the whole data set, and on the slice in which the first one became clear."""
    for subject, statement in zip(series.subjects, statements(series), strict=True):
        for name in dict.fromkeys([subject.slice, statement.row["slice"]]):
            rows = series.changes.filter(dataset=subject.name, kind=subject.kind, slice=name).to_dicts()
            headings = {row["metric"]: row["metric_label"] + " %" * row["rate"] for row in rows}
            found = {(row["step"], row["metric"]): figure(row) for row in rows}
            steps = dict.fromkeys(row["step"] for row in rows)
            body = [[f"{step:,}", *(found.get((step, metric), "") for metric in headings)] for step in steps]
            title = f"{statement.title} ({name}): the change from {series.points[0].label}, with * where it is clear"
            yield statement, Table(title, ["step", *headings.values()], body)


def charts(series: Series) -> Iterator[Drawn]:
    """The main metrics lead, with the slices of the metric that the statement rests on."""
    for subject, statement in zip(series.subjects, statements(series), strict=True):
        values = _values(series, subject)
        whole, sliced = (values.filter((pl.col("slice") == subject.slice) == each) for each in (True, False))
        for own in sliced.partition_by("metric") if sliced["slice"].n_unique() > 1 else []:
            metric, title = own["metric"][0], f"{words.sentence(own['metric_label'][0])} by slice, against the step"
            name = LEADING if DELTA + metric == statement.row["metric"] else f"{LEADING}-{metric}"
            yield name, statement.title, _against_step(own, "slice", title)
        yield LEADING, statement.title, _against_step(whole, "metric_label", "The main metrics against the step")


def _against_step(values: pl.DataFrame, panels: str, title: str) -> Chart:
    """The band is drawn around the figure, so it leaves the first one's line just where the change excludes 0."""
    scale, shift = pl.when("rate").then(100).otherwise(1), pl.col("value") - pl.col("change")
    most = pl.when("rate").then(100).otherwise(float("inf"))
    data = values.select(
        "step",
        "clear",
        *((pl.col(name) * scale) for name in ("value", "first")),
        *((pl.coalesce(pl.col(end) + shift, "value") * scale).clip(None, most).alias(end) for end in ("low", "high")),
        panel=pl.when("rate").then(pl.col(panels) + ", %").otherwise(panels),
    )
    order = data["panel"].unique(maintain_order=True).to_list()
    base = alt.Chart(data, width=185 if len(order) > 3 else 230, height=150)
    ticks = alt.Axis(format="~s", tickCount=5, tickMinStep=1)
    lines = base.encode(x=alt.X("step:Q", scale=alt.Scale(zero=False, nice=False, padding=8), axis=ticks))
    marks = lines.encode(y="value:Q")
    layers = alt.layer(
        lines.mark_area(opacity=0.18, color=BLUE).encode(y=alt.Y("low:Q", title=None, scale=FREE), y2="high:Q"),
        dashed(base, y="mean(first):Q"),
        marks.mark_line(color=BLUE, point={"color": BLUE, "size": 18}),
        marks.mark_point(shape="diamond", filled=True, size=110, opacity=1, color=COLOURS[4]).transform_filter(
            alt.datum.clear
        ),
    )
    chart = layers.facet(alt.Facet("panel:N", title=None, sort=order), columns=4, title=f"{title}. {LEGEND}")
    return chart.resolve_scale(y="shared" if panels == "slice" else "independent")
