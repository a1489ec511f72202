"""The command line: one file a command, which parses, calls and prints. Commands import their work when they run."""

import io
import logging
import os
import sys
from typing import NoReturn

import click

from evaluator.cli import (
    amplification,
    audit,
    bench,
    dapt,
    data,
    detox,
    diagnose,
    gate,
    generate,
    judge,
    mitigate,
    perplexity,
    pronouns,
    rate,
    rba,
    report,
    score,
    search,
    sweep,
)
from evaluator.errors import InputError, RunError, one_line

COMMANDS = (
    *(sweep, audit, mitigate, search, report, gate, score, bench, data),
    *(diagnose, generate, perplexity, detox, dapt, judge, rate),
    *(amplification, rba, pronouns),
)


@click.group(commands=[module.command for module in COMMANDS])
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
