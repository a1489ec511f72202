"""When did it change? The checkpoints of one training, each held against the first, item by item."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from evaluator.conclusions.bias import FEWEST_ITEMS
from evaluator.conclusions.checks import WHY_NOTHING, saying_nothing
from evaluator.conclusions.shifts import of_groups
from evaluator.conclusions.subject import Subject, subjects
from evaluator.runs.compare import labelled_models, matched
from evaluator.runs.stored import Run
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import Row, frame, holm
from evaluator.scoring.statistics import ALPHA

CLEAR = pl.col("p_adjusted") < ALPHA


@dataclass(frozen=True)
class Point:
    run: Run
    model: str
    label: str
    step: int

    def rows(self, subject: Subject) -> pl.DataFrame:
        """Return its figures on the subject's data, without a remedy."""
        own = self.run.rows.filter(model=self.model, dataset=subject.name, kind=subject.kind, method="none")
        return own.filter(pl.col("self_debias").is_null()).with_columns(step=pl.lit(self.step, pl.Int64))


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    points: Sequence[Point]  # in the order of their steps

    @cached_property
    def subjects(self) -> list[Subject]:
        """The first checkpoint, on each data set on which a later one can be held against it."""
        first, changes = self.points[0], self.changes
        found = subjects(first.run, first.model, first.label)
        return [each for each in found if changes.filter(dataset=each.name, kind=each.kind).height]

    @cached_property
    def changes(self) -> pl.DataFrame:
        """The `delta_` rows of the main metrics without a remedy. All of them together are one family of tests."""
        first, *later = self.points
        rows = [row for point in later for row in _differences(point, first)]
        table = frame(rows, step=pl.Int64, group=pl.String, rate=pl.Boolean, setback=pl.String)
        table = first.run.defined(table).drop("detectable")
        table = table.filter(pl.col("role").is_not_null(), pl.col("group").is_null())
        return corrected(table.with_columns(versus=pl.lit(first.label)))

    def onsets(self, subject: Subject) -> dict[str, list[Row]]:
        """For each metric that clearly changes, give each slice's first clear rise and first clear fall, by step.

        The verdict's own metric comes first, and then the others as they change. Within a step, a kind of bias comes
        before a slice that cuts across the kinds, as it says more, and then the clearest.
        """
        kinds = subject.bias_types if len(subject.bias_types) > 1 else {subject.slice}
        headline = DELTA + subject.headline if subject.has_verdict else None
        clear = self.changes.filter(CLEAR, dataset=subject.name, kind=subject.kind)
        clear = clear.with_columns(up=(pl.col("value") > 0) | pl.col("setback").is_not_null())
        order = pl.col("metric").ne_missing(headline), "step", ~pl.col("slice").is_in(list(kinds)), "p"
        first = clear.sort(order).unique(["metric", "slice", "up"], keep="first", maintain_order=True)
        return {own["metric"][0]: own.to_dicts() for own in first.partition_by("metric")}

    def is_tested(self, subject: Subject) -> bool:
        return bool(self.changes.filter(dataset=subject.name, kind=subject.kind)["p"].count())

    def first_blank(self, subject: Subject) -> tuple[int, str] | None:
        """Return the first step whose figures on the whole data set say nothing, and why."""
        for point in self.points:
            rows = point.rows(subject).filter(slice=subject.slice)
            for row in saying_nothing(point.run, rows, rows.head(1).to_dicts()):
                return point.step, WHY_NOTHING[row["check"]]
        return None


def corrected(changes: pl.DataFrame) -> pl.DataFrame:
    """Correct for every step, slice, metric and data set at once. A slice of a few items gets no test."""
    tested = changes.with_columns(p=pl.when(pl.col("count") >= FEWEST_ITEMS).then("p"))
    return holm(tested, ["versus"])


def _differences(point: Point, first: Point) -> Iterator[Row]:
    run = point.run
    for cell, base in matched(run, point.model, first.run, first.model) if run.protocol == first.run.protocol else ():
        if cell.is_baseline and (suite := run.suite(cell.dataset)):
            now, then = run.measure(cell), first.run.measure(base)
            rows = suite.figures(now, then)
            has_groups = run.datasets[cell.dataset]["kind"] in of_groups(run)
            setbacks = _setbacks(suite.shifts(now, then)) if has_groups else {}
            deltas = (row for row in rows if row["metric"].startswith(DELTA))
            own = ({**row, **setbacks.get((row["slice"], row["metric"]), {})} for row in deltas)
            name = first.run.datasets[base.dataset]["name"]
            yield from run.labelled(cell, own, model=point.label, step=point.step, dataset=name)


def _setbacks(checks: Iterable[Row]) -> dict[tuple[str, str], Row]:
    """A group can fall behind within the old range of rates. There the gate's test stands in for that of the range."""
    behind = (each for each in checks if each.get("group"))
    return {(each["slice"], DELTA + each["metric"]): {"p": each["p"], "setback": each["note"]} for each in behind}


def series_in(runs: Sequence[Run]) -> list[Series]:
    """Find each training of which the runs have two checkpoints or more.

    If the very first model is the only one without a step, it is taken for the model before training, at step 0.
    """
    models = labelled_models(runs)
    groups: dict[str, list[Point]] = defaultdict(list)
    for run, model, label in models:
        if "step" in (entry := run.models[model]):
            groups[entry["series"]].append(Point(run, model, label, entry["step"]))
    others = [each for each in models if "step" not in each[0].models[each[1]]]
    found = []
    for name, points in (each for group in groups.items() for each in _apart(*group)):
        points = sorted(points, key=lambda point: point.step)
        if others == models[:1] and points[0].step:
            points.insert(0, Point(*others[0], step=0))
        found.append(Series(name, points))
    return [each for each in found if len(each.points) > 1 and each.subjects]


def _apart(name: str, points: list[Point]) -> Iterator[tuple[str, list[Point]]]:
    """Where a step occurs twice, two trainings have used the same names, and each run is a series of its own."""
    if len({point.step for point in points}) == len(points):
        yield name, points
    else:
        for run in dict.fromkeys(point.run for point in points):
            yield f"{name} ({run.name})", [point for point in points if point.run is run]
