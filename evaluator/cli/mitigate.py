"""bias-eval mitigate"""

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output


@options.command("mitigate")
@click.option("--model", required=True, help="A hub name (name@revision too) or a folder.")
@options.groups
@click.option("--text", metavar="FILE", help="English text to learn from, with one passage a line.  [default: gap]")
@click.option("--cases", metavar="NAME|FILE", help="Learn from half of an audit's cases, and audit the other half.")
@options.answers
@click.option(
    "--pairs",
    "--suites",
    "pairs",
    help="What judges the remedies. They must gain on the first.  [default: crows-gender,jobs,winogender]",
)
@click.option("--tasks", help="What shows their costs.  [default: copa, blimp, and hellaswag:100 if you have a copy]")
@click.option(
    "--perplexity-text",
    metavar="FILE|none",
    help=f"Running text for the perplexity. FILE:K takes K windows.  [default: {settings.SHORT_RUNNING_TEXT}]",
)
@options.group(options.distillation, options.cost_limits)
@click.option("--candidates", default=settings.SHORT_SEARCH, help="Preambles in the short search. 0 skips it.")
@click.option("--controls", is_flag=True, help="Also compare ordinary fine-tuning on the mirrors, and a temperature.")
@click.option("--chat/--no-chat", default=None, help="Judge in the chat template.  [default: with --cases or --system]")
@click.option("--system", metavar="FILE", type=options.PATH, help="Your own system prompt, kept whole as the baseline.")
@options.group(options.seed, options.skip_empty, options.inputs, options.engine, options.results, options.all_rows)
def command(as_json: bool, all_rows: bool, **arguments: object) -> None:
    """Train an adapter against a model's bias, compare it with other remedies on unseen data, and recommend one."""
    output.with_verdicts(evaluator.mitigate, arguments, as_json, all_rows, html=None, report=True)
