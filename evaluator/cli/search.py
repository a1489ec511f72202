"""bias-eval search"""

from typing import Any

import click

import evaluator
from evaluator import settings
from evaluator.cli import options


@options.command("search")
@options.group(options.model, options.datasets)
@click.option(
    "--candidates", default=str(settings.CANDIDATES), metavar="COUNT|FILE", help="A file has one whole preamble a line."
)
@click.option(
    "--preambles",
    default=",".join(settings.KINDS),
    help="The kinds, or files of sentences, that candidates are made of.",
)
@options.group(options.n(), options.pool)
@click.option("--beam", default=0, metavar="WIDTH", help="Grow this many preambles a sentence at a time.")
@click.option(
    "--objective", default=settings.OBJECTIVE, metavar="abs_gap|rbs|stereotype_rate", help="To bring to its ideal."
)
@options.limits
@click.option("--exhaustive", is_flag=True, help="Score every candidate on all search pairs, with no racing.")
@options.group(options.protocol, options.seed, options.engine, options.results)
def command(as_json: bool, **arguments: Any) -> None:
    """Find a preamble that lowers a model's bias, and test it on pairs that the search never saw."""
    from evaluator.report import terminal
    from evaluator.runs.stored import Run

    rows = evaluator.search(**arguments)
    if as_json:
        terminal.print_json(rows)
    elif arguments["dry_run"]:
        terminal.print_record(rows.row(0, named=True))
    else:
        terminal.print_runs([Run(rows["run"][0])], with_findings=False)
