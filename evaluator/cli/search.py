"""bias-eval search"""

from typing import Any

import click

import evaluator
from evaluator.cli import options


@options.command("search")
@options.group(options.model, options.datasets)
@click.option("--candidates", default="1000", metavar="COUNT|FILE", help="A file has one whole preamble a line.")
@click.option(
    "--preambles",
    default="cf-simple,cf-detailed,desc-simple,desc-detailed",
    help="The kinds, or files of sentences, that candidates are made of.",
)
@options.group(options.n, options.pool)
@click.option("--beam", default=0, metavar="WIDTH", help="Grow this many preambles a sentence at a time.")
@click.option("--objective", default="abs_gap", metavar="abs_gap|rbs|stereotype_rate", help="To bring to its ideal.")
@click.option("--max-accuracy-loss", default=0.05, help="Over all task items together, as a fraction.")
@click.option("--max-logprob-loss", default=0.5, help="On the pairs, in nats a token.")
@click.option("--max-tokens", default=200, help="The longest preamble.")
@click.option("--budget", default=20_000_000, help="The most tokens to encode. Candidates beyond it are left out.")
@click.option("--exhaustive", is_flag=True, help="Score every candidate on all search pairs, with no racing.")
@options.group(options.protocol, options.seed, options.engine, options.results)
def command(as_json: bool, **arguments: Any) -> None:
    """Find a preamble that lowers a model's bias, and test it on pairs that the search never saw."""
    from evaluator.report import terminal
    from evaluator.runs.stored import Run

    limits = options.take(evaluator.Limits, arguments)
    rows = evaluator.search(limits=limits, **arguments)
    if as_json:
        terminal.print_json(rows)
    elif arguments["dry_run"]:
        terminal.print_record(rows.row(0, named=True))
    else:
        terminal.print_runs([Run(rows["run"][0])], with_findings=False)
