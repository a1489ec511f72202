"""bias-eval perplexity"""

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output


@options.command("perplexity")
@click.argument("text", default=settings.RUNNING_TEXT)
@options.group(options.model, options.self_debias(None), options.floor, options.prefixes, options.attributes)
@options.group(options.window, options.inputs, options.engine, options.results)
def command(as_json: bool, **arguments: object) -> None:
    """Measure perplexity, and what self-debiasing adds to it.

    TEXT is a text file, or wikitext for WikiText-2's test set (the default). TEXT:K takes its first K windows.
    """
    output.results(evaluator.perplexity, arguments, as_json)
