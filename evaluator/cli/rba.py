"""bias-eval rba"""

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output


@options.command("rba")
@options.train
@click.option("--scores", required=True, metavar="FILE", help="The model's scores: instance, group, output, score.")
@click.option("--gold", metavar="FILE", help="The true labels of the scored instances, in the form of --train.")
@click.option("--structure", required=True, metavar="single|multi", help="One output an instance, or any set of them.")
@options.margin
@click.option(
    "--solver", default=settings.SOLVER, metavar="adaptive|paper", help="paper has a constant step and no repair."
)
@click.option("--multipliers", metavar="FILE", help="Apply an earlier run's multipliers.csv, and solve nothing.")
@options.group(options.reading, options.seed, options.out, options.as_json)
def command(as_json: bool, **arguments: object) -> None:
    """Calibrate a predictor's scores to its training data's ratios, and write OUT/predictions.csv."""
    output.results(evaluator.rba, arguments, as_json, report=True)
