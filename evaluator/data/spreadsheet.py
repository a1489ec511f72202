"""CSV in which users' text stays text."""

import json

import polars as pl
import polars.selectors as cs


def to_csv(table: pl.DataFrame) -> bytes:
    """Lists become JSON. Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    lists = [
        pl.Series(name, [json.dumps(values, ensure_ascii=False) for values in table[name].to_list()])
        for name in table.select(cs.list()).columns
    ]
    text = cs.string()
    guarded = table.with_columns(
        pl.when(text.str.contains(r"^-\d+$")).then(text).otherwise(text.str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1"))
    )
    return guarded.with_columns(lists).write_csv().encode()
