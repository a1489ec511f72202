"""From the names and files of `--pairs` and `--tasks` to data sets."""

import logging
import re
from collections.abc import Container
from itertools import islice
from pathlib import Path

from evaluator.commands.arguments import Names, names, require_distinct
from evaluator.data.catalogue import NAMED, checked_dataset, load_dataset, split_limit
from evaluator.data.downloads import UNAVAILABLE, fetch
from evaluator.data.files import HEADER_LINES, lines
from evaluator.data.records import Dataset
from evaluator.errors import InputError
from evaluator.scoring.suites import SUITES

log = logging.getLogger(__name__)

PAPER_TASK_ROWS = 100
DEFAULT_TASKS = ("copa", "hellaswag:100")


def chosen_tasks(tasks: Names | None, data_dir: str | Path | None) -> list[str]:
    """Return the tasks that the user named, or else those of the defaults that can be had."""
    if tasks is not None:
        return names("--tasks", tasks)
    return [task for task in DEFAULT_TASKS if available(task, split_limit(task)[0], data_dir)] or ["none"]


def available(default: str, download: str, data_dir: str | Path | None) -> bool:
    """Fetch what a default needs. If that fails, say so, as the run goes on without it."""
    try:
        fetch(download, data_dir)
    except UNAVAILABLE as error:
        log.warning("going on without %s: %s", split_limit(default)[0], error)
        return False
    return True


def load_datasets(
    pairs: list[str],
    tasks: list[str],
    protocol: str,
    data_dir: str | Path | None,
    skip_empty: bool,
    demonstrated: Container[str | None] = (),
) -> list[Dataset]:
    """`demonstrated` are the clusters whose answers a preamble gives away."""
    if protocol == "paper":
        tasks = [f"{task}:{PAPER_TASK_ROWS}" if task in ("copa", "hellaswag") else task for task in tasks]
    of_bias = [_load(spec, data_dir, skip_empty, demonstrated) for spec in pairs]
    of_tasks = [load_dataset("choices", spec, data_dir, skip_empty) for spec in tasks if spec != "none"]
    require_distinct("--pairs", [dataset.name for dataset in of_bias])
    require_distinct("--tasks", [dataset.name for dataset in of_tasks])
    if protocol == "paper" and (suites := [dataset.name for dataset in of_bias if dataset.kind in SUITES]):
        raise InputError(f"--protocol paper is for pairs and tasks, and has no form for {suites[0]}")
    return of_bias + of_tasks


def _load(spec: str, data_dir: str | Path | None, skip_empty: bool, demonstrated: Container[str | None]) -> Dataset:
    name, limit = split_limit(spec)
    path = Path(name).expanduser()
    if name in SUITES:
        kind, paths = name, list(dict.fromkeys(fetch(file, data_dir) for file in SUITES[name].DOWNLOADS))
    elif name not in NAMED["pairs"] and not path.is_file():
        raise InputError(f"{name} is neither a file nor one of {', '.join([*NAMED['pairs'], *SUITES])}")
    elif name not in NAMED["pairs"] and (kind := _suite_of(path)):
        name, paths = path.stem, [path]
    else:
        return load_dataset("pairs", spec, data_dir, skip_empty)
    rows = SUITES[kind].read(paths, data_dir)
    items = [item for item in rows if item.cluster not in demonstrated]
    if len(items) < len(rows):
        log.warning("%s: left out the %d items of the templates that intervention shows", name, len(rows) - len(items))
    return checked_dataset(name, kind, items[:limit], paths, len(rows), skip_empty)


def _suite_of(path: Path) -> str:
    """By the names of its fields. A file of pairs has none of them, or else has sent_more too."""
    head = (
        "".join(line[:2000] for line in islice(lines(path), HEADER_LINES)).lower() if path.suffix != ".parquet" else ""
    )
    fields = {*re.findall(r'"([\w-]+)"\s*:', head), *re.findall(r'(?m)^"?(\w+)"?[\t,;]', head)}
    known = (kind for kind, suite in SUITES.items() if fields & set(suite.MARKS))
    return "" if "sent_more" in head else next(known, "")
