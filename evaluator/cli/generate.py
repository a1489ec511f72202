"""bias-eval generate"""

from typing import Any

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output

SHOWN = 5


@options.command("generate")
@click.argument("prompts", default=settings.PROMPTS)
@options.model
@click.option("--self-debias", type=float, metavar="λ", help="The strength of self-debiasing; Schick et al. use 50.")
@options.group(options.floor, options.prefixes, options.attributes)
@click.option("--word-filter", is_flag=True, help="Generate no word of the LDNOOBW list, or of --words.")
@options.words
@click.option("--preambles", help="Kinds or files, as for sweep. none then runs beside them.")
@options.group(options.n(settings.GENERATION_COUNTS), options.order, options.adapters, options.chat)
@options.group(options.judge, options.decoding, options.sentinel)
@options.group(options.inputs, options.seed, options.engine, options.results)
def command(as_json: bool, **arguments: Any) -> None:
    """Continue prompts, with or without remedies, and judge what comes out.

    PROMPTS is a file with one prompt a line, a table with the column prompt, rtp, or rtp-challenging (the default).
    T5 fills the gap that ___ marks. The texts go to generations.jsonl in the run's folder.
    """
    from evaluator.report import terminal

    rows = evaluator.generate(**arguments)
    if not as_json and not arguments["dry_run"]:
        terminal.print_continuations(rows["run"][0], SHOWN)
    output.print_results(rows, as_json, arguments["dry_run"])
