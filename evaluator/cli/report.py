"""bias-eval report"""

from typing import Any

import click

import evaluator
from evaluator import settings
from evaluator.cli import options


@options.command("report")
@click.argument("runs", nargs=-1, required=True)
@click.option("--html", metavar="FILE", help="Write the report as one page that opens offline.")
@click.option("--csv", metavar="FILE", help="Write the result rows.")
@click.option("--markdown", metavar="FILE", help="Write the tables.")
@click.option("--items", metavar="FILE", help="Write each sentence's and choice's scores as CSV.")
@click.option("--plots", metavar="DIR", help="Write each figure into this folder.")
@click.option("--plot-format", default=settings.PLOT_FORMAT, metavar="svg|png", help="Of the figures in --plots.")
@click.option("--compare", is_flag=True, help="Print each model's paired differences from the first model.")
@options.as_json
def command(runs: tuple[str, ...], compare: bool, as_json: bool, **files: Any) -> None:
    """Show the results of stored runs, and export them. No model is loaded."""
    from evaluator.commands.results import open_runs
    from evaluator.report import tables, terminal

    stored = open_runs(runs)
    differences = evaluator.compare(stored) if compare else None
    rows = evaluator.make_report(stored, **files)
    if as_json:
        terminal.print_json(rows if differences is None else differences)
    elif differences is None:
        terminal.print_runs(stored, with_findings=True)
    else:
        terminal.print_tables(tables.comparison_tables(differences), tables.notes(differences))
