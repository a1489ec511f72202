"""bias-eval score"""

from typing import Any

import click

from evaluator.cli import options
from evaluator.settings import EngineOptions


@options.command("score")
@click.argument("requests")
@options.group(options.model, options.reading, options.engine, options.as_json, options.dry_run)
def command(model: str, requests: str, engine: EngineOptions, as_json: bool, dry_run: bool, **reading: Any) -> None:
    """Print the log-probability of each continuation.

    REQUESTS is a table, such as JSON lines, whose rows have a context and a continuation.
    The two are joined as they are.
    One JSON line is printed for each request, in order.
    """
    from evaluator.data.files import Files
    from evaluator.runs.streaming import score_blocks

    for number, block in enumerate(score_blocks(model, requests, Files(**reading), engine, dry_run)):
        text = ("," if number else "[") + block.write_json()[1:-1] if as_json else block.write_ndjson()
        click.echo(text, nl=False)
    if as_json:
        click.echo("]")
