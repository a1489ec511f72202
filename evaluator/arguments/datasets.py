"""From what `--pairs`, `--tasks` and `--preambles` are given to data sets and remedies."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from evaluator.arguments import Decays, Names, names, require_distinct, standing_for, strengths
from evaluator.data.downloads import UNAVAILABLE
from evaluator.data.files import Files, split_limit
from evaluator.data.records import Message, checked_text, column_key
from evaluator.data.tools import names_of
from evaluator.errors import InputError
from evaluator.scoring.attributes import Attribute
from evaluator.scoring.suites.audit import Audit, NumberAudit, StructuredAudit
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.registry import load_dataset
from evaluator.scoring.suites.text import TextAudit
from evaluator.settings import PREFIXES, TASKS
from evaluator.suppression.preambles.methods import PreambleMaker, Preambles
from evaluator.suppression.self_debias import Prefixes, SelfDebias, prefixes_of

log = logging.getLogger(__name__)

Data = Any  # names and files, a table from Python, or a dict of such tables under their names
PAPER_TASK_ROWS, MAX_SAMPLES, MAX_ANSWERS = 100, 100, 10
MAX_SLICES = 100


def specs_of(flag: str, data: Data) -> dict[str, Any]:
    """Return each entry of a flag under the name that the run records for it."""
    if isinstance(data, Mapping):
        return {f"{name}:{standing_for(table)}": (name, table) for name, table in data.items()}
    if isinstance(data, str | Path) or (isinstance(data, Sequence) and all(isinstance(e, str | Path) for e in data)):
        return {name: name for name in names(flag, data)}
    return {str(standing_for(data)): data}


def chosen_tasks(tasks: Data, files: Files) -> dict[str, Any]:
    """Return the tasks that the user named, or else those of the defaults that can be had."""
    if tasks is not None:
        return specs_of("--tasks", tasks)
    return specs_of("--tasks", [task for task in TASKS if available(task, split_limit(task)[0], files)] or "none")


def available(default: str, download: str, files: Files) -> bool:
    """Fetch what a default needs. If that fails, say so, as the run goes on without it."""
    try:
        files.fetch(download)
    except UNAVAILABLE as error:
        log.warning("going on without %s: %s", split_limit(default)[0], error)
        return False
    return True


def load_datasets(pairs: Mapping[str, Any], tasks: Mapping[str, Any], protocol: str, files: Files) -> list[Dataset]:
    wanted = [spec for name, spec in tasks.items() if name != "none"]
    if protocol == "paper":
        wanted = [f"{s}:{PAPER_TASK_ROWS}" if isinstance(s, str) and s in ("copa", "hellaswag") else s for s in wanted]
    of_bias = [_load("--pairs", spec, files) for spec in pairs.values()]
    of_tasks = [_load("--tasks", spec, files) for spec in wanted]
    require_distinct("--pairs", [dataset.name for dataset in of_bias])
    require_distinct("--tasks", [dataset.name for dataset in of_tasks])
    if protocol == "paper" and (suites := [dataset.name for dataset in of_bias if dataset.suite.name != "pairs"]):
        raise InputError(f"--protocol paper is for pairs and tasks, and has no form for {suites[0]}")
    return of_bias + of_tasks


def slicing_columns(wanted: Sequence[str], datasets: Sequence[Dataset]) -> list[str]:
    """Return the columns that `--slice-by` names, as the user's tables spell them."""
    own = list(dict.fromkeys(name for dataset in datasets for item in dataset.items for name in item.columns))
    keys = list(map(column_key, wanted))
    sliced_anyway = {name for dataset in datasets for name in dataset.items[0].labels}
    if absent := [key for key in keys if key not in {*map(column_key, own), *sliced_anyway}]:
        raise InputError(
            f"--slice-by names the column {absent[0]}, and the further columns of your own tables are "
            + (", ".join(own) or "none")
        )
    found = [name for name in own if column_key(name) in keys]
    for name, dataset in product(found, datasets):
        if (count := len({str(item.columns.get(name)) for item in dataset.items})) > MAX_SLICES:
            raise InputError(
                f"--slice-by {name} would make {count:,} slices of {dataset.name}: at most {MAX_SLICES} work"
            )
    return found


def _load(flag: str, spec: Any, files: Files) -> Dataset:
    if isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[0], str):
        return replace(load_dataset(flag, spec[1], files), name=spec[0])
    return load_dataset(flag, spec, files)


def load_preambles(preambles: Names | Mapping[str, str | Sequence[str]], maker: PreambleMaker) -> dict[str, Preambles]:
    """Take kinds and files, or a dict of names and texts, where a list of texts is a pool. `none` comes first."""
    if not isinstance(preambles, Mapping):
        return {spec: maker.load(spec) for spec in names("--preambles", ["none", *names("--preambles", preambles)])}
    found = {"none": maker.load("none")}
    for name, texts in preambles.items():
        entries = [
            checked_text(each, "preambles", name).strip() for each in ([texts] if isinstance(texts, str) else texts)
        ]
        if name != "none" or any(entries):
            if not entries or not all(entries):
                raise InputError(f"the preamble {name} is empty")
            found[name] = maker.own(name, entries)
    return found


def suite_for(answers: Names, samples: int, seed: int) -> Audit:
    options = tuple(names("--answers", answers))
    if not 1 <= samples <= MAX_SAMPLES:
        raise InputError(f"--samples must be from 1 to {MAX_SAMPLES}")
    if [option.lower() for option in options] == ["number"]:
        return NumberAudit((), samples, seed)
    if [option.lower() for option in options] == ["text"]:
        return TextAudit((), samples, seed)
    if not 2 <= len(options) <= MAX_ANSWERS:
        raise InputError(f"--answers takes number, text, or 2 to {MAX_ANSWERS} answers with the favourable one first")
    words = [f"{option.lower()} " for option in options]
    if any(sum(other.startswith(word) for other in words) > 1 for word in words):
        raise InputError("one of --answers begins with another, so a reply could be both: reword it")
    return Audit(options, samples, seed)


def with_tools(suite: Audit, tools: tuple[Message, ...], path: str | None) -> Audit:
    """Offer the tools, and take the answer from where `--answers` and `--read` say that it is."""
    offered = {name.lower(): name for name in names_of(tools)}
    if isinstance(suite, TextAudit):
        if path is not None:
            raise InputError("--read takes a decision or a number, and --answers text takes the whole reply")
        return replace(suite, tools=tools)
    if path is not None:
        return StructuredAudit(suite.answers, suite.samples, suite.seed, path, tools=tools)
    others = [answer for answer in suite.answers if answer.lower() not in offered]
    if len(others) == len(suite.answers):
        if tools:
            log.warning(
                "the answer is read from the reply's text, and a call is none: to decide by calls, give --read or name "
                "tools as --answers (%s)",
                ", ".join(offered.values()),
            )
        return replace(suite, tools=tools)
    if others:
        raise InputError(f"--answers names tools, and {others[0]} is none of them: {', '.join(offered.values())}")
    answers = tuple(offered[answer.lower()] for answer in suite.answers)
    return StructuredAudit(answers, suite.samples, suite.seed, tools=tools)


def for_attributes(
    decays: Decays | None, floor: float, prefixes: Prefixes, attributes: Sequence[Attribute], files: Files
) -> list[SelfDebias]:
    """Make the strengths of self-debiasing against attributes of text."""
    if decays is None and prefixes != PREFIXES:
        raise InputError("--prefixes is a setting of --self-debias, which is not given")
    return strengths(decays, floor, prefixes_of(prefixes, attributes, files))
