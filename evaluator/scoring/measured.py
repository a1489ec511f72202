"""What one condition gave on one data set, item by item. Every figure and test is made from this."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaluator.scoring.metric import Metric
from evaluator.scoring.pooled import Pooled, ratio
from evaluator.scoring.statistics import Shares, Values, is_rate

Members = NDArray[np.bool_]
OUR_SLICES = ("all", "equal-length", "search", "held-out")


@dataclass(frozen=True)
class Measured:
    """`values` has an array for each metric, with a number or a truth value for each item. A metric is their mean."""

    values: dict[str, Values]
    slices: dict[str, Members] = field(default_factory=dict)  # which items each slice holds; `all` is always there
    applies: dict[str, Members] = field(default_factory=dict)  # the items of a metric that is not about all of them
    clusters: NDArray[np.int64] | None = None  # items with one number are not independent
    macro: bool = False  # whether each cluster counts the same, however many items it has
    settings: list[dict[str, object]] = field(default_factory=list)  # rows for what was chosen and not estimated
    # For a metric, the items that it is about but cannot use, under the reason why. They are counted and reported.
    unusable: dict[str, dict[str, Members]] = field(default_factory=dict)
    weightless: dict[str, str] = field(default_factory=dict)  # why a pooled metric does not count some items

    def __post_init__(self) -> None:
        if not self.slices and self.values:
            self.slices["all"] = np.ones(len(next(iter(self.values.values()))), dtype=bool)

    def tidied(self, metrics: Iterable[Metric]) -> "Measured":
        """Add `all` to a suite's own slices, and read zeros and ones as truth values in a mask and in a rate."""
        values = dict(self.values)
        for name in (metric.name for metric in metrics if metric.rate and metric.name in values):
            if not isinstance(own := values[name], Pooled) and not is_rate(own):
                numbers = own.astype(np.float64)
                values[name] = numbers.view(Shares) if np.isin(numbers[~np.isnan(numbers)], (0, 1)).all() else own
        slices = {name: np.asarray(members, dtype=bool) for name, members in self.slices.items()}
        whole = {"all": np.ones_like(next(iter(slices.values())))} if slices else {}
        return replace(self, values=values, slices=whole | slices)

    def sharing(self, other: "Measured") -> "Measured":
        """Cut each slice to the items that it holds in both. A preamble can change which pairs are of equal length."""
        common = {name: members & other.slices[name] for name, members in self.slices.items() if name in other.slices}
        values = {metric: each for metric, each in self.values.items() if metric in other.values}
        unusable = {metric: dict(self.unusable.get(metric, {})) for metric in values}
        for metric, reasons in unusable.items():
            for why, items in other.unusable.get(metric, {}).items():
                reasons[why] = items | reasons.get(why, False)
        return replace(self, values=values, slices=common, settings=[], unusable=unusable)

    def without(self, items: Members, why: str) -> "Measured":
        """Leave these items out of every metric, and count them under this reason."""
        return replace(self, unusable={name: self.unusable.get(name, {}) | {why: items} for name in self.values})

    def series(self) -> Iterator[tuple[str, str, Members]]:
        """Yield each slice and metric that has any items, with those items."""
        for name, members in self.slices.items():
            for metric in self.values:
                counted = members & self.applies.get(metric, True)
                for unusable in self.unusable.get(metric, {}).values():
                    counted = counted & ~unusable
                if counted.any():
                    yield name, metric, counted

    def left_out(self, name: str, metric: str) -> dict[str, int]:
        """Count the items of a slice that a metric cannot use, for each reason."""
        members = self.slices[name] & self.applies.get(metric, True)
        counts = {why: int((members & items).sum()) for why, items in self.unusable.get(metric, {}).items()}
        values = self.values[metric]
        if isinstance(values, Pooled) and values.counted is not None:
            usable = ~np.any([~members, *self.unusable.get(metric, {}).values()], axis=0)
            counts[self.weightless[metric]] = int((usable & ~values.counted).sum())
        return {why: count for why, count in counts.items() if count}

    def pick(self, metric: str, members: Members) -> Values:
        values = self.values[metric][members]
        if self.clusters is None or len(np.unique(clusters := self.clusters[members])) == len(clusters):
            return values
        if not isinstance(values, Pooled):
            values = ratio(values, bounds=(0, 1) if is_rate(values) else (-np.inf, np.inf))
        weight = 1 / np.bincount(clusters)[clusters, None] if self.macro else 1
        return replace(values, parts=values.parts * weight, clusters=clusters)


def slices_of(items: pl.DataFrame, *names: str, taken: tuple[str, ...] = ()) -> dict[str, Members]:
    """Make `all`, and a slice for each label in these columns. A label whose name is taken gets its column's too."""
    slices = {"all": np.ones(items.height, dtype=bool)}
    for column in (items[name] for name in names if name in items.columns):
        for label in column.drop_nulls().unique().sort():
            name = label
            while name in (*OUR_SLICES, *slices) or (name in taken and column.name == names[0]):
                name = f"{column.name}={name}"
            slices[name] = column.eq_missing(label).to_numpy()
    return slices


def named_slices(name: str, column: pl.Series) -> dict[str, Members]:
    """Make a slice such as `language=de` for each value. Values that differ in case alone are one."""
    values = column.cast(pl.String).str.strip_chars().str.to_lowercase()
    return {f"{name}={each}": values.eq_missing(each).to_numpy() for each in values.unique().sort() if each}


def numbered(column: pl.Series) -> NDArray[np.int64]:
    """Give each distinct label a number from 0 up, and each item without a label one of its own."""
    ranks = column.rank("dense").cast(pl.Int64)
    return ranks.fill_null(ranks.drop_nulls().n_unique() + ranks.is_null().cum_sum()).to_numpy().astype(np.int64) - 1


def clusters_of(items: pl.DataFrame) -> NDArray[np.int64] | None:
    return numbered(items["cluster"]) if items["cluster"].count() else None
