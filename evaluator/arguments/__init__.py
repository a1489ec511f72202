"""From what users type or pass to what commands work with: lists, counts, models and prompts."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evaluator.data.files import Files, as_frame
from evaluator.data.records import checked_text
from evaluator.engines.steps import expanded
from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.models.opening import Named, name_of, named
from evaluator.runs.settings import File
from evaluator.scoring.attributes import Attribute, choose_attributes
from evaluator.settings import FLOOR, MODELS
from evaluator.suppression.self_debias import SelfDebias

Names = str | Path | Sequence[str | Path]  # "a,b" or ["a", "b"]
Models = Any  # names, a loaded transformers model, a (model, tokenizer) pair, or a list of any of these
Tokenizer = Any  # that of a loaded transformers model
Numbers = int | str | Iterable[int]  # 3, "1-10", "1,3,5-7" or [1, 3]
Decays = float | str | Iterable[float]  # 50, "10,50" or [10, 50]
Columns = Mapping[str, str] | None
Folder = str | Path | None
MAX_N = 1000


def names(flag: str, value: Names | Numbers | Decays) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else [value] if isinstance(value, Path | int | float) else value
    if not (found := [name for name in dict.fromkeys(str(part).strip() for part in parts) if name]):
        raise InputError(f"{flag} is empty")
    return found


def counts(flag: str, value: Numbers) -> list[int]:
    found: set[int] = set()
    for part in names(flag, value):
        match = re.fullmatch(r"(\d{1,9})(?:\s*[-–]\s*(\d{1,9}))?", part)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_N:
            raise InputError(f"{flag} takes numbers from 1 to {MAX_N}, as in 3, 1-10 or 1,5,10, not {part!r}")
        found.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(found)


def strengths(
    decays: Decays | None, floor: float, prefixes: tuple[str, ...], elsewhere: tuple[str, ...] = ()
) -> list[SelfDebias]:
    """Make one for each λ of `--self-debias`."""
    if decays is None:
        if floor != FLOOR:
            raise InputError("--floor is a setting of --self-debias, which is not given")
        return []
    parts = names("--self-debias", decays)
    try:
        values = dict.fromkeys(map(float, parts))
    except ValueError:
        raise InputError(f"--self-debias takes numbers, as in 50 or 10,50,100, not {','.join(parts)!r}") from None
    return [SelfDebias(decay, floor, prefixes, elsewhere) for decay in values]


def require_distinct(flag: str, labels: list[str]) -> None:
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"two entries of {flag} would both go by the name {twice[0]}: rename or drop one")


def models_of(models: Models, tokenizer: Tokenizer = None) -> list[Named]:
    """Take what `--models` takes, or loaded models. `tokenizer` goes with a single loaded one."""
    if tokenizer is not None:
        if isinstance(models, str | Path | Sequence):
            raise InputError("tokenizer goes with one loaded model: give several as (model, tokenizer) pairs")
        return [named((models, tokenizer))]
    paired = isinstance(models, tuple) and len(models) == 2 and hasattr(models[1], "get_vocab")
    listed = models if isinstance(models, Sequence) and not isinstance(models, str) and not paired else [models]
    if all(isinstance(each, str | Path) for each in listed):
        wanted = [each for name in names("--models", models) for each in (MODELS if name == "all" else expanded(name))]
        return list(dict.fromkeys(wanted))
    found: list[Named] = [each for one in listed for each in (expanded(one) if isinstance(one, str) else [named(one)])]
    labels = list(map(name_of, found))
    for number, each in enumerate(found):
        if not isinstance(each, str) and labels.count(each.name) > 1:  # two that were loaded from one checkpoint
            found[number] = replace(each, name=f"{each.name.removesuffix(')')}, {each.base.revision[7:15]})")
    require_distinct("--models", list(map(name_of, found)))
    return found


def one_model(model: Models, tokenizer: Tokenizer = None) -> Named:
    return str(model) if isinstance(model, str | Path) and tokenizer is None else models_of(model, tokenizer)[0]


def system_text(system: str | Path | None, files: Files) -> str | None:
    """Read the user's system prompt whole. From Python it may be the text itself, if that has several words."""
    if system is None:
        return None
    is_file = isinstance(system, Path) or len(system.split()) == 1 or (len(system) < 250 and Path(system).is_file())
    text = "".join(files.lines(Path(system).expanduser())).removesuffix("\n") if is_file else str(system)
    if not checked_text(text, "--system", "the system prompt").strip():
        raise InputError("the system prompt is empty: leave out --system")
    return text


def attributes_from(attributes: Names | None, describe: Mapping[str, str] | None) -> list[Attribute]:
    return choose_attributes(None if attributes is None else names("--attributes", attributes), describe)


def standing_for(data: object) -> File:
    """Return a name or a path as it is, and a short name for data from Python, which the run keeps as its items."""
    if data is None or isinstance(data, str | Path):
        return data
    return f"list-{digest(list(data) if isinstance(data, Sequence) else as_frame(data).rows())[:8]}"
