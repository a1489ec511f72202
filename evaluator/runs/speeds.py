"""The stored results of benchmarks, which may come from several machines."""

import json
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evaluator.data.formats import lines
from evaluator.errors import InputError
from evaluator.scoring.rows import CONTRACT

RESULTS = "bench.json"
SCHEMA = CONTRACT | {
    "engine": pl.String,
    "tp": pl.Int64,
    "replicas": pl.Int64,
    "dtype": pl.String,
    "weights": pl.String,
    "hardware": pl.String,
}


def merge(results: Sequence[str | Path]) -> pl.DataFrame:
    """Join the results in these folders, or in files with their JSON."""
    tables = []
    for path in (Path(each, RESULTS) if Path(each).is_dir() else Path(each) for each in results):
        text = "".join(lines(path))
        try:
            table = pl.DataFrame([{name: row[name] for name in SCHEMA} for row in json.loads(text)], schema=SCHEMA)
        except (ValueError, KeyError, TypeError, pl.exceptions.PolarsError):
            table = pl.DataFrame()
        if table.is_empty():
            raise InputError(f"{path} does not hold the results of bias-eval bench")
        tables.append(table)
    return pl.concat(tables)
