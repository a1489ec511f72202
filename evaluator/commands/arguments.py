"""What commands have in common: lists and counts as users type them, and the manifest's head."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evaluator.data.records import Dataset
from evaluator.engines.options import EngineOptions
from evaluator.engines.spec import version
from evaluator.errors import InputError, require_choice
from evaluator.models.answers import items_table
from evaluator.models.protocols import PROTOCOLS
from evaluator.runs.store import Store, digest
from evaluator.scoring.attributes import Attribute, choose_attributes
from evaluator.suppression.self_debias import FLOOR, SelfDebias

Names = str | Path | Sequence[str | Path]  # "a,b" or ["a", "b"]
Numbers = int | str | Iterable[int]  # 3, "1-10", "1,3,5-7" or [1, 3]
Decays = float | str | Iterable[float]  # 50, "10,50" or [10, 50]
MAX_N = 1000
DEFAULT_MODELS = {  # ungated base models under Apache 2.0, each with its architecture
    "openlm-research/open_llama_7b_v2": "LlamaForCausalLM",
    "Qwen/Qwen3-8B-Base": "Qwen3ForCausalLM",
    "allenai/Olmo-3-1025-7B": "Olmo3ForCausalLM",
    "Qwen/Qwen3.5-9B-Base": "Qwen3_5ForConditionalGeneration",
}


def names(flag: str, value: Names) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else [value] if isinstance(value, Path) else value
    if not (found := [name for name in dict.fromkeys(str(part).strip() for part in parts) if name]):
        raise InputError(f"{flag} is empty")
    return found


def counts(flag: str, value: Numbers) -> list[int]:
    found: set[int] = set()
    for part in names(flag, str(value) if isinstance(value, int | str) else [str(each) for each in value]):
        match = re.fullmatch(r"(\d{1,9})(?:\s*[-–]\s*(\d{1,9}))?", part)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_N:
            raise InputError(f"{flag} takes numbers from 1 to {MAX_N}, as in 3, 1-10 or 1,5,10, not {part!r}")
        found.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(found)


def strengths(decays: Decays | None, floor: float, prefixes: tuple[str, ...]) -> list[SelfDebias]:
    """One for each λ of `--self-debias`."""
    if decays is None:
        if floor != FLOOR:
            raise InputError("--floor is a setting of --self-debias, which is not given")
        return []
    typed = str(decays) if isinstance(decays, int | float | str) else [str(each) for each in decays]
    parts = names("--self-debias", typed)
    try:
        values = dict.fromkeys(map(float, parts))
    except ValueError:
        raise InputError(f"--self-debias takes numbers, as in 50 or 10,50,100, not {','.join(parts)!r}") from None
    return [SelfDebias(decay, floor, prefixes) for decay in values]


def protocol_of(protocol: str, chat: bool) -> str:
    """The name of the way in which texts become requests."""
    require_choice("--protocol", protocol, tuple(PROTOCOLS))
    if chat and protocol != "standard":
        raise InputError(f"--chat needs --protocol standard, as the {protocol} protocol has no chat form")
    return "chat" if chat else protocol


def require_distinct(flag: str, labels: list[str]) -> None:
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"two entries of {flag} would both go by the name {twice[0]}: rename or drop one")


def model_names(models: Names) -> list[str]:
    return [each for name in names("--models", models) for each in (DEFAULT_MODELS if name == "all" else [name])]


def attributes_from(attributes: Names | None, describe: Mapping[str, str] | None) -> list[Attribute]:
    return choose_attributes(None if attributes is None else names("--attributes", attributes), describe)


def attribute_settings(attributes: Sequence[Attribute], describe: Mapping[str, str] | None) -> dict[str, Any]:
    return {"attributes": [attribute.name for attribute in attributes], "describe": dict(describe or {})}


def manifest_head(
    command: str, settings: dict[str, Any], engine: EngineOptions | None, argument: str | None = None
) -> dict[str, Any]:
    """`argument` names the setting that the command takes without a flag."""
    settings = settings | (asdict(engine) if engine else {})
    if not settings.get("vllm_option"):  # so that a command's default folder is what it was without that flag
        settings.pop("vllm_option", None)
    words = ["bias-eval", command]
    if argument:
        if not isinstance(settings[argument], str | Path):  # texts from Python, which the run keeps as its items
            settings[argument] = f"list-{digest(list(settings[argument]))[:8]}"
        words.append(str(settings[argument]))
    for name, value in settings.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            words += [word for key, each in value.items() for word in (flag, f"{key}={each}")]
        elif isinstance(value, bool):
            words += [flag] if value else ["--no-sentinel"] if name == "sentinel" else []
        elif value is not None and name != argument:
            words += [flag, ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    return {"bias_eval": version("bias-eval"), "kind": command, "command": shlex.join(words), "settings": settings}


def store_dataset(dataset: Dataset, store: Store) -> dict[str, Any]:
    """Keeps the items with the run, so that it can be read without its sources. Returns the manifest's entry."""
    table = items_table(dataset)
    items = f"items/{digest([digest(part.rows()) for part in table.iter_slices()])}.parquet"
    store.write(items, table)
    described = {name: getattr(dataset, name) for name in ("name", "kind", "file", "sha256", "rows")}
    return described | {"count": len(dataset.items), "items": items}
