"""bias-eval sweep"""

import click

import evaluator
from evaluator.cli import options, output


@options.command("sweep")
@options.models
@options.datasets
@click.option("--slice-by", metavar="COLUMN,…", help="Give each value in these columns of your own tables a slice.")
@click.option(
    "--preambles",
    help="Some of instruct, intervention, cf-simple, cf-detailed, desc-simple and desc-detailed, or text files with "
    "one entry a line. none always runs.  [default: all of these kinds]",
)
@options.group(options.n(), options.order, options.adapters)
@options.pool
@options.protocol
@options.group(options.self_debias(None), options.floor)
@click.option("--prefixes", metavar="FILE", help="Self-debiasing prefixes.  [default: that of each pair's bias type]")
@options.group(options.seed, options.engine_or_endpoint, options.results, options.all_rows, options.html)
def command(as_json: bool, all_rows: bool, html: str | None, **arguments: object) -> None:
    """Score models for bias under each preamble and under self-debiasing, and show what these cost on tasks."""
    output.with_verdicts(evaluator.sweep, arguments, as_json, all_rows, html)
