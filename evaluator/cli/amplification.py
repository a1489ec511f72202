"""bias-eval amplification"""

import click

import evaluator
from evaluator.cli import options, output


@options.command("amplification")
@options.train
@click.option("--predictions", required=True, metavar="FILE", help="The model's predictions, in the same form.")
@options.group(options.margin, options.reading, options.out, options.as_json)
def command(as_json: bool, **arguments: object) -> None:
    """Measure whether a predictor ties outputs to groups more than its training data does."""
    output.results(evaluator.amplification, arguments, as_json, report=True)
