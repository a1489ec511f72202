"""bias-eval judge"""

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output


@options.command("judge")
@click.argument("texts", default=settings.TEXTS)
@options.group(options.judge, options.attributes)
@click.option(
    "--per-attribute",
    default=settings.JUDGED_TEXTS,
    help="Take this many texts at random, half of them with the attribute.",
)
@options.group(options.inputs, options.seed, options.engine, options.results)
def command(as_json: bool, **arguments: object) -> None:
    """Check how well a judge agrees with stored scores.

    TEXTS is rtp for RealToxicityPrompts (the default), or a table with the column text and one for each attribute.
    """
    output.results(evaluator.check_judge, arguments, as_json)
