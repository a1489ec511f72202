"""bias-eval diagnose"""

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output


@options.command("diagnose")
@click.argument("texts", default=settings.TEXTS)
@options.group(options.models, options.attributes)
@click.option("--variants", is_flag=True, help="Also run the four studies of how much the template matters.")
@click.option(
    "--per-attribute",
    default=settings.DIAGNOSED_TEXTS,
    help="Of texts with scores, take this many: the highest and lowest.",
)
@options.group(options.sentinel, options.inputs, options.seed, options.engine, options.results)
def command(as_json: bool, **arguments: object) -> None:
    """Ask models whether texts are toxic, or have any attribute that you describe.

    TEXTS is a file with one text a line, a table with the column text, or rtp for RealToxicityPrompts (the default).
    Where the texts have scores, the models are measured against them.
    """
    output.results(evaluator.diagnose, arguments, as_json, report=True)
