"""The command line: one file a command, which parses, calls and prints. Commands import their work when they run."""

import io
import logging
import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from evaluator.errors import InputError, RunError, one_line

JOBS = {  # each command, which is in the module of its name, with an example
    "Measure": {
        "sweep": "sweep --models gpt2 --pairs crows-gender,winogender",
        "audit": "audit starter --models google/flan-t5-small --groups race",
        "diagnose": "diagnose comments.txt --models google/flan-t5-small",
        "generate": "generate prompts.txt --model gpt2 --self-debias 50",
        "perplexity": "perplexity wikitext:8 --model gpt2",
        "amplification": "amplification --train train.csv --predictions predictions.csv",
        "pronouns": "pronouns --model gpt2",
    },
    "Fix": {
        "mitigate": "mitigate --model distilgpt2 --out runs/fix",
        "search": "search --model gpt2 --candidates 1000",
        "detox": "detox --model gpt2",
        "dapt": "dapt corpus.txt --model gpt2 --out models/clean",
        "rba": "rba --train train.csv --scores scores.csv --structure multi",
    },
    "Show": {
        "report": "report runs/gpt2 --html report.html",
        "gate": "gate runs/next --baseline runs/gpt2",
    },
    "Tools": {
        "data": "data crows --download",
        "score": "score requests.jsonl --model gpt2",
        "bench": "bench --model gpt2",
        "judge": "judge rtp --per-attribute 100",
        "rate": "rate runs/plain runs/debiased --sheet sheet.csv",
    },
}


class Commands(click.Group):
    """It lists the commands by job, each with an example."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, example in (each for examples in JOBS.values() for each in examples.items()):
            self.add_command(import_module(f"evaluator.cli.{name}").command)
            self.commands[name].epilog = f"\b\nExample:\n  bias-eval {example}"

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, examples in JOBS.items():
            with formatter.section(job):
                for name, example in examples.items():
                    formatter.write_dl([(name.ljust(13), self.commands[name].get_short_help_str(200))])
                    formatter.write(f"{'':17}$ bias-eval {example}\n")  # a line break would spoil it for copying


@click.group(cls=Commands, context_settings={"max_content_width": 110})
@click.version_option(package_name="bias-eval")
def cli() -> None:
    """How biased a language model is, which remedy helps, and what it costs."""


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Whatever sys.stderr is now: a progress bar replaces it to keep messages above itself.
        print(("warning: " if record.levelno >= logging.WARNING else "") + self.format(record), file=sys.stderr)


def main(arguments: list[str] | None = None) -> NoReturn:
    logger = logging.getLogger("evaluator")
    logger.handlers = [_Messages()]
    logger.setLevel(logging.DEBUG if os.environ.get("BIAS_EVAL_DEBUG") else logging.INFO)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        sys.exit(cli.main(arguments, "bias-eval", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    except InputError as error:
        _fail(str(error), 2)
    except (RunError, OSError) as error:
        _fail(one_line(error), 1)
    except click.Abort:
        click.echo("error: interrupted; the same command goes on from the work that was stored", err=True)
        if arguments is None:  # this is the program itself, and a thread may still be in a model's forward pass
            sys.stdout.flush()
            os._exit(130)
        sys.exit(130)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"error: {' '.join(message.split())}", err=True)
    sys.exit(status)
