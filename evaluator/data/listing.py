"""`bias-eval data`: what can be downloaded, and whether it is here."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evaluator.data.catalogue import NAMED
from evaluator.data.downloads import DOWNLOADS, fetch, locate
from evaluator.data.files import sha256
from evaluator.errors import InputError


def datasets(names: Sequence[str] = (), *, download: bool = False, data_dir: str | Path | None = None) -> pl.DataFrame:
    """One row for each named file (all by default). With `download`, the missing ones are fetched first."""
    files = {name: str(entry.file) for named in NAMED.values() for name, entry in named.items()}
    rows, wanted = [], []
    for name in names or DOWNLOADS:  # a name such as bbq stands for all files whose names start so
        if not (own := [file for file in DOWNLOADS if f"{file}-".startswith(f"{files.get(name, name)}-")]):
            raise InputError(f"{name} is no download: choose from {', '.join(DOWNLOADS)}")
        wanted += own
    for name in dict.fromkeys(wanted):
        entry = DOWNLOADS[name]
        path = fetch(name, data_dir) if download else locate(name, data_dir)
        state = "missing" if not path.is_file() else "ready" if sha256(path) == entry.sha256 else "differs"
        rows.append({"name": name, "state": state, "credit": entry.credit, "path": str(path), "url": entry.url})
    return pl.DataFrame(rows)
