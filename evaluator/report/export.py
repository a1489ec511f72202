"""Tables as CSV and Markdown, in which users' text stays text."""

import json
import re
from collections.abc import Iterable

import polars as pl
import polars.selectors as cs

from evaluator.report.tables import Table


def to_csv(table: pl.DataFrame) -> bytes:
    """Lists become JSON. Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    lists = [
        pl.Series(name, [json.dumps(values, ensure_ascii=False) for values in table[name].to_list()])
        for name in table.select(cs.list()).columns
    ]
    guarded = table.with_columns(cs.string().str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1"))
    return guarded.with_columns(lists).write_csv().encode()


def to_markdown(tables: Iterable[Table], notes: Iterable[str] = ()) -> str:
    blocks = []
    for table in tables:
        rules = [":--" if index < table.labels else "--:" for index in range(len(table.header))]
        rows = [list(map(_text, table.header)), rules, *(list(map(_text, row)) for row in table.rows)]
        blocks += [f"**{_text(table.title)}**", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join([*blocks, *map(_text, notes)]) + "\n"


def _text(text: str) -> str:
    escaped = re.sub(r"[\\`*_|~$]|(?<=\])\(", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")
