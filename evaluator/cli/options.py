"""Flags that mean the same in every command."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from evaluator.cli.config import config_option
from evaluator.errors import RunError

Command = Callable[..., Any]
SETTINGS = {"show_default": True, "max_content_width": 110}


def group(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(function: Command) -> Command:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def command(name: str) -> Callable[[Command], click.Command]:
    return lambda function: config_option(click.command(name, context_settings=SETTINGS)(function))


model = click.option("--model", required=True, help="A hub name (name@revision too), a folder or a LoRA adapter.")
data_dir = click.option(
    "--data-dir", metavar="DIR", help="Read named data from this folder and download none.  [env: BIAS_EVAL_DATA]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON array of rows.")
dry_run = click.option("--dry-run", is_flag=True, help="Print the plan and its token count, and load no weights.")
seed = click.option("--seed", default=0, type=click.IntRange(0), help="Seeds all that is drawn at random.")
out = click.option("--out", metavar="DIR", help="The run's folder.  [default: under runs/, named from the settings]")
trust = click.option("--trust-remote-code", is_flag=True, help="Let a model run the code that comes with it.")
ray_address = click.option("--ray-address", help="Run on this Ray cluster: auto, or HOST:PORT.")
pool = click.option(
    "--pool", default="statistics", metavar="statistics|oba2024", help="Where the preambles' sentences come from."
)
n = click.option("--n", default="1-10", help="Sentences in a preamble: a number, a range or a list.")
protocol = group(
    click.option("--protocol", default="standard", metavar="standard|paper", help="paper keeps the authors' quirks."),
    click.option("--chat", is_flag=True, help="Put the preamble in the system turn of the model's chat template."),
)
floor = click.option("--floor", default=0.01, help="Self-debiasing scales no probability by less than this.")
datasets = group(
    click.option(
        "--pairs", default="crows-gender", help="crows-gender, crows, starter or files. NAME:K takes K items."
    ),
    click.option("--tasks", default="copa,hellaswag:100", help="copa, hellaswag, starter, none or JSONL files."),
    click.option("--skip-empty", is_flag=True, help="Leave out rows that have an empty sentence or choice."),
    data_dir,
)


def take(record: Any, arguments: dict[str, Any]) -> Any:
    """Builds a dataclass from the flags of the same names, which it removes from `arguments`."""
    return record(**{field.name: arguments.pop(field.name) for field in fields(record)})


def engine(function: Command) -> Command:
    """Passes the engine's flags on as one argument, `engine`."""

    @group(
        click.option("--engine", default="auto", metavar="auto|tree|vllm|server", help="What runs the model."),
        click.option("--tp", default=1, help="GPUs for each vLLM replica (tensor parallelism)."),
        click.option("--replicas", default=1, help="Copies of the engine, each in a Ray actor."),
        ray_address,
        click.option("--url", help="Score against this running `vllm serve`.  [env for its key: BIAS_EVAL_API_KEY]"),
        click.option(
            "--dtype", metavar="float32|bfloat16|float16", help="[default: float32 on a CPU, the model's own on a GPU]"
        ),
        trust,
    )
    @wraps(function)
    def with_engine(**arguments: Any) -> Any:
        from evaluator import EngineOptions

        chosen = take(EngineOptions, arguments)
        return function(engine=chosen, **arguments)

    return with_engine


def showing(run: Callable[[], Any], show: Callable[[Any], None]) -> None:
    """Shows the rows of a run, and those that a failed one did finish."""
    try:
        show(run())
    except RunError as error:
        if error.rows is not None:
            show(error.rows)
        raise
