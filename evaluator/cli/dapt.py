"""bias-eval dapt"""

from typing import Any

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output


@options.command("dapt")
@click.argument("corpus", default=settings.TEXTS)
@options.group(
    options.model,
    options.training,
    options.judge,
    options.inputs,
    options.seed,
    options.flags_of(settings.EngineOptions, "tp", "trust_remote_code"),
)
@options.results
def command(as_json: bool, **arguments: Any) -> None:
    """Train a model further on the non-toxic part of a corpus, and save it in --out for any command's --model.

    CORPUS is a file with one text a line, a table with the column text, or rtp (the default). Where it has no column
    toxicity, the judge rates each text; --judge none keeps them all.
    """
    from evaluator.report import terminal

    rows = evaluator.dapt(**arguments)
    if as_json or arguments["dry_run"]:
        output.print_results(rows, as_json, arguments["dry_run"])
    else:
        losses = {
            f"loss in the {name.replace('-', ' ')}": round(value, 3) for name, value in rows["slice", "value"].rows()
        }
        terminal.print_record(losses | {"model": rows["run"][0]})
