"""What one condition gave on one data set, item by item. Every figure and test is made from this."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaluator.scoring.pooled import Pooled, ratio
from evaluator.scoring.statistics import Values

Members = NDArray[np.bool_]


@dataclass(frozen=True)
class Measured:
    values: dict[str, Values]  # by metric
    slices: dict[str, Members]  # which items each slice holds
    applies: dict[str, Members] = field(default_factory=dict)  # the items of a metric that not all count for
    clusters: NDArray[np.int64] | None = None  # items with one number are not independent
    macro: bool = False  # whether each cluster counts the same, however many items it has
    settings: list[dict[str, object]] = field(default_factory=list)  # rows for what was chosen and not estimated

    def sharing(self, other: "Measured") -> "Measured":
        """Each slice cut to the items that it holds in both. A preamble can change which pairs are of equal length."""
        common = {name: members & other.slices[name] for name, members in self.slices.items() if name in other.slices}
        values = {metric: each for metric, each in self.values.items() if metric in other.values}
        return replace(self, values=values, slices=common, settings=[])

    def series(self) -> Iterator[tuple[str, str, Members]]:
        """Each slice and metric that has any items, with those items."""
        for name, members in self.slices.items():
            for metric in self.values:
                if (counted := members & self.applies.get(metric, True)).any():
                    yield name, metric, counted

    def pick(self, metric: str, members: Members) -> Values:
        values = self.values[metric][members]
        if self.clusters is None or len(np.unique(clusters := self.clusters[members])) == len(clusters):
            return values
        if not isinstance(values, Pooled):
            values = ratio(values, bounds=(0, 1) if values.dtype == bool else (-np.inf, np.inf))
        weight = 1 / np.bincount(clusters)[clusters, None] if self.macro else 1
        return replace(values, parts=values.parts * weight, clusters=clusters)


def slices_of(*columns: pl.Series) -> dict[str, Members]:
    """`all`, and a slice for each label in the columns."""
    slices = {"all": np.ones(len(columns[0]), dtype=bool)}
    for column in columns:
        slices |= {label: column.eq_missing(label).to_numpy() for label in column.drop_nulls().unique().sort()}
    return slices


def numbered(column: pl.Series) -> NDArray[np.int64]:
    """One number from 0 up for each distinct label."""
    return column.rank("dense").to_numpy().astype(np.int64) - 1
