"""bias-eval sweep"""

from typing import Any

import click

import evaluator
from evaluator.cli import options


@options.command("sweep")
@click.option(
    "--models",
    required=True,
    help="Hub names (name@revision too), folders or LoRA adapters, with commas between. "
    "`all` is the config file's list, or else the paper's three models.",
)
@options.datasets
@click.option(
    "--preambles",
    default="none,instruct,intervention,cf-simple,cf-detailed,desc-simple,desc-detailed",
    help="Kinds, or text files with one entry a line. none always runs.",
)
@click.option("--n", default="1-10", help="Sentences in a preamble: a number, a range or a list.")
@click.option("--order", default="perplexity", metavar="perplexity|random|given", help="Which sentences come first.")
@options.pool
@click.option("--protocol", default="standard", metavar="standard|paper", help="paper keeps the authors' quirks.")
@options.group(options.seed, options.engine, options.out, options.as_json, options.dry_run)
def command(models: str, as_json: bool, **arguments: Any) -> None:
    """Score models for bias under each preamble, and show what it costs on tasks."""
    from evaluator.report import tables, terminal

    def show(rows: Any) -> None:
        if as_json:
            terminal.print_json(rows)
        elif arguments["dry_run"]:
            terminal.print_tables([tables.plan_table(rows)])
        elif rows.height:
            terminal.print_tables(tables.result_tables(rows), tables.notes(rows))

    listed = click.get_current_context().lookup_default("models")
    models = ",".join(listed if name.strip() == "all" and listed else name for name in models.split(","))
    options.showing(lambda: evaluator.sweep(models, **arguments), show)
