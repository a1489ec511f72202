"""bias-eval score"""

from typing import Any

import click

from evaluator.cli import options


@options.command("score")
@click.argument("requests")
@options.group(options.model, options.engine, options.dry_run)
def command(model: str, requests: str, engine: Any, dry_run: bool) -> None:
    """Print the log-probability of each continuation.

    REQUESTS is a JSONL file of {"context": …, "continuation": …}. The two are joined as they are.
    One JSON line is printed for each request, in order.
    """
    from evaluator.runs.score import score_blocks

    for block in score_blocks(model, requests, engine, dry_run):
        click.echo(block.write_ndjson(), nl=False)
