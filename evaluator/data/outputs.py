"""Write files whole or not at all, and CSV in which users' text stays text."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl
import polars.selectors as cs

from evaluator.errors import InputError


@contextmanager
def replacing(path: Path, partial: Path) -> Iterator[BinaryIO]:
    """Write to `partial`, which takes the place of `path` only when it is complete."""
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_output(path: Path, content: bytes) -> None:
    """Write a file that the user asked for. If that fails, an earlier one stays as it was."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a terminal
            path.write_bytes(content)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{os.getpid()}.partial")
        with replacing(target, partial) as file:
            file.write(content)
            if target.exists():
                shutil.copymode(target, partial)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def to_csv(table: pl.DataFrame) -> bytes:
    """Write lists as JSON, and put an apostrophe before text that a spreadsheet would take for a formula."""
    lists = [
        pl.Series(name, [json.dumps(values, ensure_ascii=False) for values in table[name].to_list()])
        for name in table.select(cs.list()).columns
    ]
    text, formula = cs.string(), r"^(\s*[=+\-@]|[\t\r])"
    guarded = table.with_columns(
        pl.when(text.str.contains(r"^-\d+$")).then(text).otherwise(text.str.replace(formula, "'$1"))
    )
    header = pl.Series(table.columns).str.replace(formula, "'$1")  # it may hold the user's own columns
    return guarded.with_columns(lists).rename(dict(zip(table.columns, header, strict=True))).write_csv().encode()
