"""`--config`: a TOML file of defaults for any flag."""

import ipaddress
import json
import logging
import os
import tomllib
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import click

from evaluator.errors import InputError
from evaluator.settings import API_KEY

log = logging.getLogger(__name__)

DEFAULT_FILE = Path("bias-eval.toml")
UNASKED = "bias_eval.config_was_not_named"
WRITTEN = ("html", "csv", "markdown", "latex", "items", "plot", "model-card", "eee")  # flags whose file is replaced


def _load(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """Keys at the top serve every command that has the flag, and a table such as [sweep] serves that command."""
    if path is None and not DEFAULT_FILE.is_file():
        return
    context.meta[UNASKED] = path is None
    path = path or DEFAULT_FILE
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    commands = cast(click.Group, context.find_root().command).commands
    tables = {name: content.pop(name) for name in commands if isinstance(content.get(name), dict)}
    defaults = _defaults(path, content, list(commands.values()))
    if defaults.get("sample") and "sample" not in _flags(context.command):
        defaults.pop("temperature", None)  # which is that of --sample, and not a chat endpoint's
    for name, table in tables.items():
        own = _defaults(path, table, [commands[name]])
        if name == context.command.name:
            defaults |= own
    flags = _flags(context.command)
    for key in (key for key in WRITTEN if key in defaults and key in flags and context.meta[UNASKED]):
        if not Path(str(defaults[key])).expanduser().resolve().is_relative_to(Path.cwd().resolve()):
            raise InputError(f"{path} would write {defaults[key]}, outside this folder: {_advice(key)}")
    context.default_map = {
        flags[key].name: _as_typed(value, flags[key]) for key, value in defaults.items() if key in flags
    }


def trusted_address(context: click.Context, option: click.Parameter, address: str | None) -> str | None:
    """A file that came with somebody else's folder must not send the user's key away, or join their cluster."""
    from_file = context.get_parameter_source(str(option.name)) == click.core.ParameterSource.DEFAULT_MAP
    if not address or not from_file or not context.meta.get(UNASKED) or address == "auto" or _is_loopback(address):
        return address
    typed_header = context.get_parameter_source("header") == click.core.ParameterSource.COMMANDLINE
    secret = API_KEY if os.environ.get(API_KEY) else typed_header and "--header"
    if option.name != "ray_address" and not secret:
        log.warning("%s sends this run's texts to %s", DEFAULT_FILE, address)
        return address
    risk = f"send {secret} to" if option.name != "ray_address" else "join the cluster at"
    raise InputError(f"{DEFAULT_FILE} would {risk} {address}: {_advice(option.opts[0][2:])}")


def _is_loopback(address: str) -> bool:
    try:
        host = urlsplit(address if "//" in address else f"//{address}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _advice(flag: str) -> str:
    return f"if you mean that, give --{flag} on the command line, or name the file with --config {DEFAULT_FILE}"


def _flags(command: click.Command) -> dict[str, Any]:
    return {flag[2:]: option for option in command.params for flag in option.opts if flag.startswith("--")}


def _defaults(path: Path, table: dict[str, Any], commands: list[click.Command]) -> dict[str, Any]:
    defaults = {key.lower().replace("_", "-"): value for key, value in table.items()}
    for key in defaults:
        if key == "trust-remote-code":  # a file that came with a checkout must not be able to run code
            raise InputError(f"{path}: --trust-remote-code can only be given on the command line")
        if key == "config" or not any(key in _flags(command) for command in commands):
            raise InputError(f"{path}: {key} is not a flag that the file can set")
    return defaults


def _as_typed(value: Any, option: click.Option) -> Any:
    """As text, so that a value passes the same checks as on the command line."""
    if isinstance(value, dict):  # such as the gate's limits
        as_json = option.name == "body"
        value = [f"{name}={json.dumps(each, default=str) if as_json else each}" for name, each in value.items()]
    values = [str(each) for each in (value if isinstance(value, list) else [value])]
    return values if option.multiple else ",".join(values)


config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    is_eager=True,
    expose_value=False,
    callback=_load,
    help="A TOML file of defaults for any flag.  [default: bias-eval.toml, if there is one]",
)
