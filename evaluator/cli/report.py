"""bias-eval report"""

from typing import Any

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output


@options.command("report")
@click.argument("runs", nargs=-1, required=True)
@options.html
@click.option("--csv", metavar="FILE", help="Write the result rows.")
@click.option("--markdown", metavar="FILE", help="Write the tables.")
@click.option("--latex", metavar="FILE", help="Write booktabs tables of models by methods.")
@click.option("--items", metavar="FILE", help="Write each sentence's and choice's scores as CSV.")
@click.option("--plots", metavar="DIR", help="Write each figure into this folder.")
@click.option("--plot-format", default=settings.PLOT_FORMAT, metavar="svg|png|pdf", help="Of the figures in --plots.")
@click.option("--model-card", metavar="FILE", help="Put the results into a model card, and keep the rest of it.")
@click.option("--mlflow", is_flag=True, help="Log the results to where MLflow's own settings lead.")
@click.option("--eee", metavar="DIR", help="Write records in the schema of Every Eval Ever into this folder.")
@click.option("--compare", is_flag=True, help="Compare each model with the first, in words and by slice.")
@click.option("--baseline-model", metavar="NAME", help="Compare the other models with this one, in place of the first.")
@options.group(options.as_json, options.all_rows)
def command(runs: tuple[str, ...], compare: bool, as_json: bool, all_rows: bool, **files: Any) -> None:
    """Show the results of stored runs, and export them. No model is loaded."""
    from evaluator.report import tables, terminal
    from evaluator.report.changes import Changes
    from evaluator.report.verdicts.terminal import print_statements
    from evaluator.runs.compare import open_runs

    stored = open_runs(runs)
    differences = evaluator.compare(stored, files["baseline_model"]) if compare or files["baseline_model"] else None
    rows = evaluator.make_report(stored, compare=compare, **files)
    if differences is not None and as_json:
        terminal.print_json(differences)
    elif differences is not None:
        changes = Changes(stored, files["baseline_model"], asked=True)
        by_slice = [table for table in changes.by_slice if len(table.rows) > 1]
        terminal.print_tables([*changes.by_condition(), *by_slice], tables.notes(differences))
        print_statements([*changes.of_comparisons, *changes.of_series])
    elif as_json:
        output.print_rows(rows, stored)
    else:
        output.print_runs(stored, all_rows)
        if files["html"]:
            output.print_page(files["html"], stored)
