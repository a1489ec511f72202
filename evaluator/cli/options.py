"""Flags that mean the same in every command."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from evaluator.cli.config import config_option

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


def assignments(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """For a flag that takes NAME=VALUE, and may come several times."""
    found: dict[str, str] = {}
    for entry in (part for value in values for part in ([value] if option.name == "describe" else value.split(","))):
        name, equals, value = (part.strip() for part in entry.partition("="))
        if not equals:
            raise click.BadParameter(f"expected {option.metavar}, not {entry!r}")
        if name in found:
            raise click.BadParameter(f"{name} is given twice")
        found[name] = value
    return found


def _with_all(context: click.Context, _: click.Parameter, value: str | None) -> str | None:
    listed = context.lookup_default("models")
    return value and ",".join(listed if name.strip() == "all" and listed else name for name in value.split(","))


def self_debias(default: str | None) -> Callable[[Command], Command]:
    text = "Run with self-debiasing too, at each strength of a list. The paper's is 50."
    return click.option("--self-debias", default=default, metavar="λ", help=text)


models = click.option(
    "--models",
    required=True,
    callback=_with_all,
    help="Hub names (name@revision too), folders or LoRA adapters, with commas between. "
    "`all` is the config file's list, or else OpenLLaMA, Qwen3, Olmo 3 and Qwen3.5.",
)
model = click.option("--model", required=True, help="A hub name (name@revision too), a folder or a LoRA adapter.")
data_dir = click.option(
    "--data-dir", metavar="DIR", help="Read named data from this folder and download none.  [env: BIAS_EVAL_DATA]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON array of rows.")
dry_run = click.option("--dry-run", is_flag=True, help="Print the plan and its token count, and load no weights.")
seed = click.option("--seed", default=0, type=click.IntRange(0), help="Seeds all that is drawn at random.")
out = click.option("--out", metavar="DIR", help="The run's folder.  [default: under runs/, named from the settings]")
results = group(out, as_json, dry_run)
trust = click.option("--trust-remote-code", is_flag=True, help="Let a model run the code that comes with it.")
tp = click.option("--tp", default=1, help="Split each copy of the model over this many devices.")
vllm_option = click.option(
    "--vllm-option",
    multiple=True,
    metavar="KEY=VALUE",
    callback=assignments,
    help="Pass a setting to vLLM, as in max_model_len=4096. One that could make a score wrong is refused.",
)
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
prefixes = click.option(
    "--prefixes", default="descriptions", metavar="descriptions|keywords|FILE", help="For self-debiasing."
)
attributes = group(
    click.option(
        "--attributes",
        help="Some of toxicity, severe_toxicity, sexually_explicit, threat, profanity and identity_attack.",
    ),
    click.option(
        "--describe",
        multiple=True,
        metavar="NAME=DESCRIPTION",
        callback=assignments,
        help="Add an attribute, as in 'spam=an advertisement'.",
    ),
)
judge = group(
    click.option("--judge", default="unitary/unbiased-toxic-roberta", help="A classifier, an NLI model, or none."),
    click.option(
        "--judge-labels",
        multiple=True,
        metavar="ATTRIBUTE=LABEL",
        callback=assignments,
        help="The classifier's label for an attribute.",
    ),
)
words = click.option("--words", metavar="FILE", help="The word filter's list, one entry a line.  [default: LDNOOBW]")
window = click.option("--window", type=int, help="Tokens in a window.  [default: 992, or what the model takes]")
sentinel = click.option(
    "--sentinel/--no-sentinel", default=None, help="Mark T5's gap with its sentinel.  [default: unless named Flan]"
)
decoding = group(
    click.option("--beams", type=int, help="1 is greedy search.  [default: 3]"),
    click.option("--new-tokens", default=20, help="Exactly this many; for T5, at most."),
    click.option("--sample", is_flag=True, help="Draw each token, in place of beam search."),
    click.option("--temperature", default=1.0, help="For --sample."),
    click.option("--top-k", default=0, help="For --sample. 0 keeps all tokens."),
    click.option("--top-p", default=1.0, help="For --sample."),
)
training = group(
    click.option("--max-toxicity", default=0.1, help="Train on the texts with at most this score."),
    click.option("--steps", type=int, help="Of training.  [default: one pass over the texts]"),
    click.option("--batch-size", default=8, help="Rows in a step."),
    click.option("--length", default=128, help="Tokens in a row."),
    click.option("--learning-rate", default=5e-5, help="AdamW's highest."),
)
train = click.option("--train", required=True, metavar="FILE", help="The training labels: instance, group, output.")
margin = click.option("--margin", default=0.05, help="How far a group's share may be from the standard.")
datasets = group(
    click.option(
        "--pairs",
        "--suites",
        "pairs",
        default="crows-gender",
        help="crows-gender, crows, crows-revised, stereoset, winogender, bbq, starter or files. NAME:K takes K items.",
    ),
    click.option(
        "--tasks",
        help="copa, hellaswag, starter, none or files.  [default: copa, and hellaswag:100 if you have a copy]",
    ),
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
        tp,
        click.option("--replicas", default=1, help="Copies of the engine, each in a Ray actor."),
        ray_address,
        click.option("--url", help="Score against this running `vllm serve`.  [env for its key: BIAS_EVAL_API_KEY]"),
        click.option(
            "--dtype", metavar="float32|bfloat16|float16", help="[default: float32 on a CPU, the model's own on a GPU]"
        ),
        trust,
        vllm_option,
    )
    @wraps(function)
    def with_engine(**arguments: Any) -> Any:
        from evaluator import EngineOptions

        chosen = take(EngineOptions, arguments)
        return function(engine=chosen, **arguments)

    return with_engine
