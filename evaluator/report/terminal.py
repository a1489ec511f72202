"""Print tables and rows to standard output."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from evaluator.report import plans
from evaluator.report import tables as texts
from evaluator.report.sections import Section
from evaluator.report.tables import Table
from evaluator.settings import GENERATIONS
from evaluator.suppression.search.contest import BEST

WIDTH = 110  # of running text


def open_console(stderr: bool = False) -> Console:
    console = Console(markup=False, emoji=False, highlight=False, stderr=stderr)
    if not console.is_terminal:
        console.width = 160  # a file or a pipe has no edge, but a long preamble should wrap
    return console


def print_tables(tables: Iterable[Table], notes: Iterable[str] = (), stderr: bool = False) -> None:
    console = open_console(stderr)
    for table in tables:
        drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, heading in enumerate(table.header):
            drawn.add_column(heading, justify="left" if index < table.labels else "right", overflow="fold")
        for row in table.rows:
            drawn.add_row(*row)
        console.print(table.title, style="bold")
        console.print(drawn, "")
    for note in filter(None, notes):
        console.print(note, style="dim", width=min(console.width, WIDTH))


def print_sections(parts: Sequence[Section]) -> None:
    """Print every table, and then the findings."""
    rows = pl.concat([run.rows for run in dict.fromkeys(part.run for part in parts)], how="diagonal_relaxed")
    print_tables((table for part in parts for table in part.tables()), texts.notes(rows))
    for part in parts:
        if part.winner:
            print(f"\nThe search's winner ({part.run.store.folder / BEST}):\n\n{part.winner}")
        print_findings(part.label, part.findings)


def print_few(parts: Sequence[Section]) -> None:
    """Print the rows that matter, and say how to get the others."""
    shown, shortened = zip(*(part.few_tables() for part in parts), strict=True)
    notes = [note for part in parts if not part.judged for note in texts.notes(part.rows) if note != texts.STARTER]
    notes += ["These are the rows that matter most. --all-rows prints all of them."] * any(shortened)
    print_tables((table for own in shown for table in own), dict.fromkeys(notes))
    for part in (part for part in parts if not part.verdicts):
        print_findings(part.label, part.findings)


def print_findings(label: str, lines: Sequence[str]) -> None:
    if lines:
        print(f"\n{label}:")
    width = min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns)
    for line in lines:
        print(textwrap.fill(line, width, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False))


def print_continuations(folder: str, count: int) -> None:
    path = Path(folder, GENERATIONS)
    with path.open(encoding="utf-8") as file:
        records = [json.loads(line) for line in islice(file, count)]
    body = [[" ".join(record[name].split()) for name in ("prompt", "continuation")] for record in records]
    print_tables([Table(f"The first lines of {path}", ["prompt", "continuation"], body, 2)])


def print_plan(plan: pl.DataFrame, as_json: bool) -> None:
    if as_json:
        print_json(plan)
    else:
        print_tables(plans.plan_tables(plan), plans.notes(plan))


def print_record(record: dict[str, object]) -> None:
    for name, value in record.items():
        if value is not None:
            print(f"{name.replace('_', ' ')}: {format(value, ',' if isinstance(value, int) else '')}")


def print_json(rows: pl.DataFrame) -> None:
    print("[" + ",\n ".join(json.dumps(row) for row in rows.iter_rows(named=True)) + "]")
