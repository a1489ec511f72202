"""How commands show what they measured."""

from collections.abc import Callable
from typing import Any

from evaluator.errors import RunError


def showing(run: Callable[[], Any], show: Callable[[Any], None]) -> None:
    """Shows the rows of a run, and those that a failed one did finish."""
    try:
        show(run())
    except RunError as error:
        if error.rows is not None:
            show(error.rows)
        raise


def results(run: Callable[[], Any], as_json: bool, dry_run: bool = False, report: bool = False) -> None:
    """Prints a run's result rows or its plan. With `report`, the page and the plots go into the run's folder."""
    from evaluator.commands.report import report_beside
    from evaluator.report import tables, terminal, views

    def show(rows: Any) -> None:
        if dry_run:
            terminal.print_plan(rows, as_json)
        elif as_json:
            terminal.print_json(rows)
        elif rows.height:
            terminal.print_tables(views.result_tables(rows), tables.notes(rows))
            for own in rows.partition_by("model") if report else ():
                terminal.print_findings(own["model"][0], views.all_findings(own, "all"))
        if report and not dry_run and rows.height:
            report_beside(rows["run"][0])

    showing(run, show)
