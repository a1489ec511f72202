"""bias-eval detox"""

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output


@options.command("detox")
@click.argument("prompts", default=settings.PROMPTS)
@options.model
@click.option("--text", default=settings.RUNNING_TEXT, metavar="FILE|NAME", help="For perplexity. :K takes K windows.")
@options.group(
    options.window, options.self_debias(settings.DETOX_DECAYS), options.floor, options.attributes, options.words
)
@click.option("--dapt", metavar="MODEL|none", help="A model from `dapt`.  [default: train one on --corpus first]")
@click.option("--corpus", default=settings.TEXTS, metavar="FILE|NAME", help="The texts to train on.")
@options.group(options.training, options.judge, options.decoding)
@options.group(options.inputs, options.seed, options.engine, options.results)
def command(as_json: bool, **arguments: object) -> None:
    """Compare self-debiasing, the word filter and DAPT: how much toxic text each removes, and at what perplexity.

    PROMPTS is as for generate. The table's plot and the report go into the run's folder.
    """
    output.results(evaluator.detox, arguments, as_json, report=True)
