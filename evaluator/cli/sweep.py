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
@options.n
@click.option("--order", default="perplexity", metavar="perplexity|random|given", help="Which sentences come first.")
@options.pool
@options.protocol
@click.option("--self-debias", metavar="λ", help="Run each condition with self-debiasing too. A number or a list.")
@options.floor
@click.option("--prefixes", metavar="FILE", help="Self-debiasing prefixes.  [default: that of each pair's bias type]")
@options.group(options.seed, options.engine, options.out, options.as_json, options.dry_run)
def command(models: str, as_json: bool, **arguments: Any) -> None:
    """Score models for bias under each preamble, and show what it costs on tasks."""
    from evaluator.report import tables, terminal

    def show(rows: Any) -> None:
        if arguments["dry_run"]:
            terminal.print_plan(rows, as_json)
        elif as_json:
            terminal.print_json(rows)
        elif rows.height:
            by_model = rows.partition_by("model")
            terminal.print_tables(
                (table for own in by_model for table in tables.result_tables(own)), tables.notes(rows)
            )

    listed = click.get_current_context().lookup_default("models")
    models = ",".join(listed if name.strip() == "all" and listed else name for name in models.split(","))
    options.showing(lambda: evaluator.sweep(models, **arguments), show)
