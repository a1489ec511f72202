"""How commands show what they measured."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import evaluator
from evaluator.errors import RunError
from evaluator.settings import PAGE, PLOTS

if TYPE_CHECKING:
    from polars import DataFrame

    from evaluator.runs.stored import Run

Function = Callable[..., "DataFrame"]  # a public one
Arguments = Mapping[str, object]


def showing(function: Function, arguments: Arguments, show: Callable[[DataFrame], None]) -> None:
    """Show the rows of a run, and those that a failed one did finish."""
    try:
        show(function(**arguments))
    except RunError as error:
        if error.rows is not None:
            show(error.rows)
        raise


def results(function: Function, arguments: Arguments, as_json: bool, report: bool = False) -> None:
    showing(function, arguments, lambda rows: print_results(rows, as_json, bool(arguments.get("dry_run")), report))


def print_results(rows: DataFrame, as_json: bool, dry_run: bool = False, report: bool = False) -> None:
    """Print a run's result rows or its plan. With `report`, the page and the plots go into the run's folder."""
    from evaluator.report import tables, terminal, views

    if dry_run:
        terminal.print_plan(rows, as_json)
    elif as_json:
        terminal.print_json(rows)
    elif rows.height:
        terminal.print_tables(views.result_tables(rows), tables.notes(rows))
        for own in rows.partition_by("model") if report else ():
            terminal.print_findings(own["model"][0], views.all_findings(own))
    if report and not dry_run and rows.height:
        _report_beside(rows["run"][0])


def with_verdicts(
    function: Function, arguments: Arguments, as_json: bool, all_rows: bool, html: str | None, report: bool = False
) -> None:
    """Run a command that measures bias, and show its verdicts. With `report`, a page goes into the run's folder."""
    from evaluator.runs.runner import folders_written
    from evaluator.runs.stored import Run

    def show(rows: DataFrame) -> None:
        if arguments["dry_run"] or not rows.height:
            return print_results(rows, as_json, bool(arguments["dry_run"]))
        stored = Run(folders[-1])
        piped_sweep = stored.manifest["kind"] == "sweep" and not sys.stdout.isatty()
        if as_json:
            print_rows(rows, [stored])
        elif piped_sweep:
            print_results(rows, as_json)
        try:
            if report:
                _report_beside(str(folders[-1]))
            if html:
                evaluator.make_report([stored], html=html)
        finally:  # a page that cannot be written must not hide the results
            if not as_json:
                print_runs([stored], all_rows, tables_shown=piped_sweep)
        return None if as_json else print_page(html or (folders[-1] / PAGE if report else None), [stored])

    with folders_written() as folders:
        showing(function, arguments, show)


def _report_beside(folder: str) -> None:
    """Write the page and its plots into the run's own folder."""
    earlier = {path: path.stat().st_ino for path in Path(folder, PLOTS).glob("[0-9][0-9]*-*.svg")}
    evaluator.make_report(folder, html=Path(folder, PAGE), plots=Path(folder, PLOTS))
    for path in (path for path, number in earlier.items() if path.stat().st_ino == number):  # it was not replaced
        path.unlink()


def print_rows(rows: DataFrame, runs: Sequence[Run]) -> None:
    """Print the rows as JSON. Each verdict is added to the row of the figure that it rests on."""
    from evaluator.report import terminal
    from evaluator.report.verdicts.verdict import KEYS

    if (found := evaluator.verdicts(runs)).height:
        keys = [*KEYS, *(["run"] if "run" in found.columns else [])]
        rows = rows.join(found.drop("step", strict=False), on=keys, how="left", nulls_equal=True, maintain_order="left")
    terminal.print_json(rows)


def print_runs(runs: Sequence[Run], all_rows: bool, tables_shown: bool = False) -> None:
    """A terminal gets the verdicts and the few rows that matter.

    A pipe gets all tables. Programs may be reading those of a sweep or a search, so there the verdicts go to stderr.
    """
    from evaluator.report import terminal
    from evaluator.report.changes import Changes
    from evaluator.report.sections import sections
    from evaluator.report.verdicts.terminal import print_statements, print_summary, print_verdicts

    parts, changes = sections(runs), Changes(runs)
    verdicts = [verdict for part in changes.latest(parts) for verdict in part.verdicts]
    if not verdicts or _is_read_by_programs(runs):
        if not tables_shown:
            terminal.print_sections(parts)
        if verdicts:
            sys.stdout.flush()
            print_verdicts(verdicts, stderr=True)
            print_summary(verdicts, stderr=True)
        print_statements(changes.of_series, stderr=True)
        return
    print_verdicts(verdicts)
    if all_rows or not sys.stdout.isatty():
        terminal.print_sections(parts)
    else:
        terminal.print_few(changes.latest(parts))
    print()
    terminal.print_tables(changes.by_step())
    print_summary(verdicts)
    print_statements(changes.of_series)


def print_page(page: str | Path | None, runs: Sequence[Run]) -> None:
    folders = shlex.join(run.name for run in runs)
    text = f"The page is {page}" if page else f"For a page with figures: bias-eval report {folders} --html report.html"
    print(text, file=sys.stderr if _is_read_by_programs(runs) else sys.stdout)


def _is_read_by_programs(runs: Sequence[Run]) -> bool:
    return not sys.stdout.isatty() and any(run.manifest["kind"] not in ("audit", "mitigate") for run in runs)
