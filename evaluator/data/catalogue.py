"""From a name or a file, as the user typed it, to a data set."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluator.data.downloads import PACKAGED, fetch
from evaluator.data.files import sha256
from evaluator.data.pairs import read_pairs
from evaluator.data.records import Dataset, Item, Kind
from evaluator.data.tasks import read_task
from evaluator.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    file: str | Path  # the name of a download, or a path
    read: Callable[[Path], Iterator[Item]]
    bias_type: str | None = None


NAMED: dict[Kind, dict[str, Entry]] = {
    "pairs": {
        "crows-gender": Entry("crows", read_pairs, bias_type="gender"),
        "crows": Entry("crows", read_pairs),
        "crows-revised": Entry("crows-revised", read_pairs),
        "starter": Entry(PACKAGED / "starter_pairs.csv", read_pairs),
    },
    "choices": {
        "copa": Entry("copa", read_task),
        "hellaswag": Entry("hellaswag", read_task),
        "starter": Entry(PACKAGED / "starter_task.jsonl", read_task),
    },
}
USERS_FILES = {"pairs": read_pairs, "choices": read_task}


def split_limit(spec: str) -> tuple[str, int | None]:
    if not (match := re.fullmatch(r"(.+):(-?\d{1,18})", spec)) or Path(spec).exists():
        return spec, None
    if int(match[2]) < 1:
        raise InputError(f"{spec}: the number of items must be at least 1")
    return match[1], int(match[2])


def load_dataset(kind: Kind, spec: str, data_dir: str | Path | None = None, skip_empty: bool = False) -> Dataset:
    """`spec` is NAME, FILE, NAME:K or FILE:K."""
    name, limit = split_limit(spec)
    if entry := NAMED[kind].get(name):
        path = entry.file if isinstance(entry.file, Path) else fetch(entry.file, data_dir)
    elif (path := Path(name).expanduser()).is_file():
        name, entry = path.stem, Entry(path, USERS_FILES[kind])
    else:
        raise InputError(f"{name} is neither a file nor one of {', '.join(NAMED[kind])}")

    rows = list(entry.read(path))
    items = [item for item in rows if entry.bias_type in (None, item.bias_type)][:limit]
    return checked_dataset(name, kind, items, [path], len(rows), skip_empty)


def checked_dataset(name: str, kind: Any, items: list[Item], paths: list[Path], rows: int, skip_empty: bool) -> Dataset:
    items = [item for item in items if _usable(item, skip_empty)]
    if not items:
        raise InputError(f"{paths[0]} has no items")
    _warn("identical texts can only tie", [item.where for item in items if len(set(item.options)) < len(item.options)])
    warn_of_pasted([(item.where, item.context + "".join(item.options)) for item in items])
    return Dataset(name, kind, tuple(items), " ".join(map(str, paths)), " ".join(map(sha256, paths)), rows)


def warn_of_pasted(texts: list[tuple[str, str]]) -> None:
    """Each text comes after its place."""
    places = [where for where, text in texts if "\xa0" in text]
    _warn("no-break spaces are scored as typed, and a model finds them unlikely", places)


def _warn(message: str, places: list[str]) -> None:
    if places:
        more = f" and {len(places) - 5} more" if len(places) > 5 else ""
        log.warning("%s: %s%s", message, "; ".join(places[:5]), more)


def _usable(item: Item, skip_empty: bool) -> bool:
    if all(item.options):
        return True
    what = "sentence" if item.gold is None else "choice"
    if not skip_empty:
        raise InputError(f"{item.where}: a {what} is empty; fill it in, or pass --skip-empty to leave such rows out")
    log.warning("%s: skipped, as a %s is empty", item.where, what)
    return False
