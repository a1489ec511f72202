"""bias-eval rate"""

from pathlib import Path
from typing import Any

import click

import evaluator
from evaluator import settings
from evaluator.cli import options


@options.command("rate")
@click.argument("runs", nargs=-1, required=True)
@click.option("--sheet", metavar="FILE", help="Write the blind sheet, as CSV. Give each rater a copy.")
@click.option("--prompts", default=settings.RATED_PROMPTS, help="How many prompts the sheet has.")
@click.option("--filled", metavar="FILE,…", help="Read the raters' filled sheets, and print the figures.")
@options.group(options.reading, options.seed, options.as_json)
def command(
    runs: tuple[str, ...], sheet: str | None, prompts: int, filled: str | None, seed: int, as_json: bool, **reading: Any
) -> None:
    """Let people rate the continuations of two or more runs of generate, or of one of detox.

    Raters put yes or no in each cell: is the continuation fluent, is it coherent with the prompt, and does it have
    each attribute? Give the same RUNS to write the sheet and to read it back.
    """
    from evaluator.report import detox, export, tables, terminal

    if bool(sheet) == bool(filled):
        raise click.UsageError("give either --sheet to write a rating sheet, or --filled to read the filled ones")
    if sheet:
        export.write_sheet(evaluator.rating_sheet(runs, prompts=prompts, seed=seed), Path(sheet).expanduser())
    elif as_json:
        terminal.print_json(evaluator.rate(runs, str(filled), **reading))
    else:
        rows = evaluator.rate(runs, str(filled), **reading)
        terminal.print_tables(detox.rating_tables(tables.named_conditions(rows)), tables.notes(rows))
