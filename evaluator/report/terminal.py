"""Print tables and rows to standard output."""

import json
from collections.abc import Iterable

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from evaluator.report.tables import Table


def print_tables(tables: Iterable[Table], notes: Iterable[str] = ()) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # a file or a pipe has no edge to wrap at
    for table in tables:
        drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, heading in enumerate(table.header):
            drawn.add_column(heading, justify="left" if index < table.labels else "right", overflow="fold")
        for row in table.rows:
            drawn.add_row(*row)
        console.print(table.title, style="bold")
        console.print(drawn, "")
    for note in notes:
        console.print(note, style="dim", width=min(console.width, 110))


def print_json(rows: pl.DataFrame) -> None:
    print("[" + ",\n ".join(json.dumps(row) for row in rows.iter_rows(named=True)) + "]")
