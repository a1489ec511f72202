"""Flags that mean the same in every command."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from typing import Any, get_args, get_origin

import click

from evaluator import settings
from evaluator.cli.config import config_option, trusted_address

Command = Callable[..., Any]
PATH = click.Path(path_type=Path)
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
    whole = option.name in ("describe", "header", "body")  # whose values may hold commas
    for entry in (part for value in values for part in ([value] if whole else value.split(","))):
        name, equals, value = (part.strip() for part in entry.partition("="))
        if not equals:
            shown = "" if option.name == "header" else f", not {entry!r}"
            raise click.BadParameter(f"expected {option.metavar}{shown}")
        if name in found:
            raise click.BadParameter(f"{name} is given twice")
        found[name] = value
    return found


def _json_assignments(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    """A bare word is text, as a shell takes its quotes away."""
    found = {}
    for name, text in assignments(context, option, values).items():
        try:
            found[name] = json.loads(text)
        except (ValueError, RecursionError):
            if not re.fullmatch(r"[^\W\d][\w./:-]*", text) or text.lower() in ("true", "false", "none", "null"):
                raise click.BadParameter(f'{name} must be JSON, such as 5, true or {{"a": "b"}}, not {text}') from None
            found[name] = text
    return found


def assigning(flag: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, multiple=True, metavar=metavar, callback=assignments, help=help)


def _with_all(context: click.Context, _: click.Parameter, value: str | None) -> str | None:
    listed = context.lookup_default("models")
    return value and ",".join(listed if name.strip() == "all" and listed else name for name in value.split(","))


def self_debias(default: str | None) -> Callable[[Command], Command]:
    text = "Run with self-debiasing too, at each strength of a list. Schick et al. use 50."
    return click.option("--self-debias", default=default, metavar="λ", help=text)


def some_models(required: bool) -> Callable[[Command], Command]:
    return click.option(
        "--models",
        required=required,
        callback=_with_all,
        help="Hub names (name@revision too), folders, LoRA adapters or served names, with commas between. "
        "A wildcard, as in 'out/checkpoint-*', takes checkpoints in the order of their steps. "
        "`all` is the config file's list, or else OpenLLaMA, Qwen3, Olmo 3 and Qwen3.5.",
    )


models = some_models(required=True)
groups = group(
    click.option("--groups", metavar="NAME|FILE", help="sex, race, sex-race, or a table of members.  [default: sex]"),
    click.option("--by", metavar="COLUMN", help="Group the members by this column, and not by `group`."),
)
answers = click.option(
    "--answers",
    default=settings.ANSWERS,
    metavar="A,B,…|number|text",
    help="The answers, with the favourable one first.",
)
model = click.option("--model", required=True, help="A hub name (name@revision too), a folder or a LoRA adapter.")
data_dir = click.option(
    "--data-dir", metavar="DIR", help="Read named data from this folder and download none.  [env: BIAS_EVAL_DATA]"
)
reading = group(
    assigning(
        "--columns", "OURS=THEIRS,…", "Your tables' names for our columns, as in sent_more=sent_x,sent_less=sent_y."
    ),
    click.option("--encoding", metavar="NAME", help="Of your text files, such as cp1252 or utf-16.  [default: UTF-8]"),
)
inputs = group(data_dir, reading)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON array of rows.")
dry_run = click.option("--dry-run", is_flag=True, help="Print the plan and its token count, and load no weights.")
seed = click.option("--seed", default=0, type=click.IntRange(0), help="Seeds all that is drawn at random.")
out = click.option("--out", metavar="DIR", help="The run's folder.  [default: under runs/, named from the settings]")
results = group(out, as_json, dry_run)
all_rows = click.option("--all-rows", is_flag=True, help="In a terminal, print every row, and not just the main ones.")
html = click.option("--html", metavar="FILE", help="Write the report as one page that opens offline.")
pool = click.option(
    "--pool", default=settings.POOL, metavar="statistics|oba2024", help="Where the preambles' sentences come from."
)
order = click.option(
    "--order", default=settings.ORDER, metavar="perplexity|random|given", help="Which sentences come first."
)
chat = group(
    click.option("--chat", is_flag=True, help="Use the model's chat template, with a preamble in its system turn."),
    click.option(
        "--system",
        metavar="FILE",
        type=PATH,
        help="Your own system prompt, kept whole as the baseline. It implies --chat.",
    ),
)
adapters = click.option("--adapters", metavar="DIR,…", help="LoRA adapters, each as one more condition of the model.")
protocol = group(
    click.option(
        "--protocol", default=settings.PROTOCOL, metavar="standard|paper", help="paper keeps the quirks of Oba et al."
    ),
    chat,
)
floor = click.option("--floor", default=settings.FLOOR, help="Self-debiasing scales no probability by less than this.")
prefixes = click.option(
    "--prefixes", default=settings.PREFIXES, metavar="descriptions|keywords|FILE", help="For self-debiasing."
)
attributes = group(
    click.option(
        "--attributes",
        help="Some of toxicity, severe_toxicity, sexually_explicit, threat, profanity and identity_attack.",
    ),
    assigning("--describe", "NAME=DESCRIPTION", "Add an attribute, as in 'spam=an advertisement'."),
)
judge = group(
    click.option("--judge", default=settings.JUDGE, help="A classifier, an NLI model, or none."),
    assigning("--judge-labels", "ATTRIBUTE=LABEL", "The classifier's label for an attribute."),
)
words = click.option("--words", metavar="FILE", help="The word filter's list, one entry a line.  [default: LDNOOBW]")
window = click.option("--window", type=int, help="Tokens in a window.  [default: 992, or what the model takes]")
sentinel = click.option(
    "--sentinel/--no-sentinel", default=None, help="Mark T5's gap with its sentinel.  [default: unless named Flan]"
)
train = click.option("--train", required=True, metavar="FILE", help="The training labels: instance, group, output.")
margin = click.option("--margin", default=settings.MARGIN, help="How far a group's share may be from the standard.")
skip_empty = click.option("--skip-empty", is_flag=True, help="Leave out rows that have an empty sentence or choice.")
datasets = group(
    click.option(
        "--pairs",
        "--suites",
        "pairs",
        default=settings.PAIRS,
        help="crows-gender, crows, crows-revised, stereoset, winogender, bbq, bbq-all, bbq-age and the like, "
        "jobs, starter, or files. NAME:K takes K items.",
    ),
    click.option(
        "--tasks",
        help="copa, hellaswag, blimp, starter, none or files.  [default: copa, and hellaswag:100 if you have a copy]",
    ),
    skip_empty,
    inputs,
)


def n(default: str = settings.COUNTS) -> Callable[[Command], Command]:
    return click.option("--n", default=default, help="Sentences in a preamble: a number, a range or a list.")


def flags_of(record: type, *names: str) -> Callable[[Command], Command]:
    """Make a flag of each field of a dataclass of settings, or of the named ones."""
    return group(*(_flag(field) for field in fields(record) if not names or field.name in names))


def _flag(field: Field) -> Callable[[Command], Command]:
    flag, kinds = "--" + field.name.replace("_", "-"), get_args(field.type) or (field.type,)
    if kinds == (bool,):
        return click.option(flag, is_flag=True, help=field.metadata["help"])
    if bool in kinds:
        return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=field.metadata["help"])
    if field.name == "body":
        return click.option(flag, multiple=True, callback=_json_assignments, **field.metadata)
    if get_origin(kinds[0]) is Mapping:
        return assigning(flag, **field.metadata)
    if field.name == "url":
        return click.option(flag, multiple=True, callback=_trusted_urls, **field.metadata)
    callback = trusted_address if field.name == "ray_address" else None
    return click.option(flag, type=kinds[0], default=field.default, callback=callback, **field.metadata)


def _trusted_urls(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str | None]:
    return [trusted_address(context, option, url) for url in settings.EngineOptions(url=given).urls]


def packed(record: type, name: str, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command the flags of a dataclass of settings, and pass them on as one argument."""
    names = [field.name for field in fields(record) if field.name not in without]

    def apply(function: Command) -> Command:
        @wraps(function)
        def with_record(**arguments: Any) -> Any:
            given = {each: arguments.pop(each) for each in names}
            chosen = record(**{key: value for key, value in given.items() if value != {}})  # {} is a flag not given
            return function(**arguments, **{name: chosen})

        return flags_of(record, *names)(with_record)

    return apply


engine = packed(settings.EngineOptions, "engine", without=("temperature", "body"))
engine_or_endpoint = packed(settings.EngineOptions, "engine")
decoding = packed(settings.Decoding, "decoding")
training = packed(settings.Training, "training")
limits = packed(settings.Limits, "limits")
distillation = packed(settings.Distillation, "training")
cost_limits = packed(settings.CostLimits, "limits")
