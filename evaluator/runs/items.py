"""A data set's items as a run keeps them, so that it can be read without its sources."""

from typing import cast

import polars as pl

from evaluator.data.records import OWN
from evaluator.runs.manifest import DatasetEntry
from evaluator.runs.store import Store
from evaluator.scoring.suites.base import Dataset

FIELDS: dict[str, pl.DataType | type[pl.DataType]] = {
    "context": pl.String,
    "options": pl.List(pl.String),
    "gold": pl.Int32,
    "reference": pl.Float64,
    "cluster": pl.String,
}


def items_table(dataset: Dataset) -> pl.DataFrame:
    """Make a column of each field, each label and each of the user's own columns."""
    items = dataset.items
    columns = [pl.Series(name, [getattr(item, name) for item in items], dtype) for name, dtype in FIELDS.items()]
    for name in dict.fromkeys(name for item in items for name in item.labels):
        columns.append(pl.Series(name, [item.labels.get(name) for item in items], pl.String, strict=False))
    for name in dict.fromkeys(name for item in items for name in item.columns):
        values = [item.columns.get(name) for item in items]
        if len({type(value) for value in values} - {type(None), int}) > 1 or any(
            isinstance(v, list | dict) for v in values
        ):
            values = [None if value is None else str(value) for value in values]
        columns.append(pl.Series(OWN + name, values, strict=False))
    return pl.DataFrame(columns)


def store_items(dataset: Dataset, store: Store) -> DatasetEntry:
    entry = DatasetEntry(name=dataset.name, kind=dataset.suite.name, file="", sha256="")
    entry |= cast(DatasetEntry, dataset.provenance)
    entry |= {"rows": dataset.rows, "count": len(dataset.items), "items": store.keep("items", items_table(dataset))}
    if dataset.language:
        entry["language"] = dataset.language
    if dataset.part:
        entry |= {"part": dataset.part, "chosen_on": dataset.chosen_on}
    return entry
