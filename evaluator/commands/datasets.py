"""`bias-eval data`: what can be downloaded, and whether it is here."""

import logging
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evaluator.data.downloads import DOWNLOADS, UNAVAILABLE, data_folder, fetch, locate
from evaluator.data.formats import sha256
from evaluator.errors import InputError, RunError
from evaluator.scoring.suites.registry import all_suites

log = logging.getLogger(__name__)


def datasets(names: Sequence[str] = (), *, download: bool = False, data_dir: str | Path | None = None) -> pl.DataFrame:
    """One row for each named file (all by default). With `download`, the missing ones are fetched first.

    A download that fails stops no other, and then a `RunError` carries the rows.
    """
    suites = {name: files for suite in all_suites().values() for name, files in suite.named.items()}
    rows, wanted = [], []
    for name in names or DOWNLOADS:  # a name such as oba2024 stands for all files whose names start so
        own = [file for file in suites.get(name, ()) if file in DOWNLOADS]
        if not (own := own or [file for file in DOWNLOADS if f"{file}-".startswith(f"{name}-")]):
            raise InputError(f"{name} is no download: choose from {', '.join(DOWNLOADS)}")
        wanted += own
        wanted += ["winogender-statistics"] if name == "winogender" else []
        wanted += ["bbq-targets"] if name.startswith("bbq") and not data_folder(data_dir) else []
    failures: dict[Path, Exception] = {}
    for name in dict.fromkeys(wanted):
        entry, path = DOWNLOADS[name], locate(name, data_dir)
        if download and (names or (entry.url and not data_folder(data_dir))) and path not in failures:
            try:
                fetch(name, data_dir)
            except UNAVAILABLE as error:
                failures[path] = error
        state = "missing" if not path.is_file() else "ready" if sha256(path) == entry.sha256 else "differs"
        rows.append({"name": name, "state": state, "credit": entry.credit, "path": str(path), "url": entry.url})
        if state == "missing" and not entry.url and path not in failures:
            log.info("%s is no longer published: to use it, put a copy of your own at %s", name, path)
    if failures:
        message = "; ".join(map(str, failures.values()))
        if all(isinstance(error, InputError) for error in failures.values()):
            raise InputError(message)
        raise RunError(message, pl.DataFrame(rows))
    return pl.DataFrame(rows)
