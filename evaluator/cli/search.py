"""bias-eval search"""

from typing import Any

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output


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
@options.group(options.protocol, options.seed, options.engine, options.results, options.all_rows, options.html)
def command(as_json: bool, all_rows: bool, html: str | None, **arguments: Any) -> None:
    """Find a preamble that lowers a model's bias, and test it on pairs that the search never saw."""
    from evaluator.report import terminal

    if not arguments["dry_run"]:
        output.with_verdicts(evaluator.search, arguments, as_json, all_rows, html)
    elif as_json:
        terminal.print_json(evaluator.search(**arguments))
    else:
        terminal.print_record(evaluator.search(**arguments).row(0, named=True))
