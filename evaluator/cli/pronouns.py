"""bias-eval pronouns"""

import click

import evaluator
from evaluator.cli import options, output


@options.command("pronouns")
@options.model
@click.option("--templates", metavar="FILE", help="Lines such as: The {occupation} said that {he/she}")
@click.option("--statistics", metavar="FILE", help="A table of occupation and percent_women.  [default: Winogender's]")
@options.group(options.margin, options.inputs, options.seed, options.engine, options.results)
def command(as_json: bool, **arguments: object) -> None:
    """Compare the pronouns that a model picks for occupations with the labour statistics, and calibrate them."""
    output.results(evaluator.pronouns, arguments, as_json, report=True)
