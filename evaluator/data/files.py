"""Read users' text files, tables and JSON lines, and say where they are wrong."""

import csv
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.errors import InputError, one_line

MAX_FILE_BYTES = 2 << 30
MAX_TEXT_CHARS = 100_000
SEPARATORS = ",;\t|"
JSON_LINES = (".jsonl", ".ndjson", ".json")
TABLES = (*JSON_LINES, ".csv", ".tsv", ".parquet")
HEADER_LINES = 20  # a title may stand above the header


@dataclass(frozen=True)
class Row:
    where: str
    fields: dict[str, Any]

    def text(self, name: str) -> str:
        """A field that must be there and be text."""
        if name not in self.fields:
            raise InputError(f"{self.where}: the field {name} is missing")
        return checked_text(self.fields[name], self.where, name)


def checked_text(value: Any, where: str, name: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{where}: {name} must be text, not {json.dumps(value, default=str)[:40]}")
    if len(value) > MAX_TEXT_CHARS:
        raise InputError(f"{where}: {name} has {len(value):,} characters, and the limit is {MAX_TEXT_CHARS:,}")
    if re.search("[\0\ud800-\udfff]", value):
        raise InputError(f"{where}: {name} holds a NUL or half a surrogate pair: save the file as UTF-8")
    return value


def require_size(path: Path) -> None:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")


def lines(path: Path) -> Iterator[str]:
    require_size(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8 (in a spreadsheet, as CSV UTF-8)") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def sha256(path: Path) -> str:
    require_size(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_lines(path: Path) -> list[str]:
    """One entry a line, without blank lines."""
    entries = [checked_text(line.strip(), f"{path}, line {n}", "the line") for n, line in enumerate(lines(path), 1)]
    if not any(entries):
        raise InputError(f"{path} is empty")
    return [entry for entry in entries if entry]


def read_jsonl(path: Path) -> Iterator[Row]:
    for number, line in enumerate(lines(path), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{where}: expected one JSON object a line ({getattr(error, 'msg', error)})") from None
        if not isinstance(record, dict):
            raise InputError(f"{where}: expected one JSON object a line, not a {type(record).__name__}")
        yield Row(where, {column_key(name): value for name, value in record.items()})


def read_parquet(path: Path) -> pl.DataFrame:
    require_size(path)
    try:
        return pl.read_parquet(path.read_bytes()).rename(column_key)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {path} as Parquet: {one_line(error)}") from None


def read_table(path: Path, required: Sequence[str]) -> Iterator[Row]:
    """JSON lines, Parquet, or a delimited table, whose header is the first line that has the required columns."""
    if path.suffix.lower() in JSON_LINES:
        return read_jsonl(path)
    if path.suffix.lower() == ".parquet":
        return (Row(f"{path}, row {n}", fields) for n, fields in enumerate(read_parquet(path).iter_rows(named=True), 1))
    return _read_delimited(path, required)


def _read_delimited(path: Path, required: Sequence[str]) -> Iterator[Row]:
    rest = lines(path)
    top = list(islice(rest, HEADER_LINES))
    skipped, separator, header = _find_header(path, top, required)
    reader = csv.reader(chain(top[skipped:], rest), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        where = f"{path}, line {skipped + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise InputError(f"{where}: {error}; a field with a quote must be quoted, its own quotes doubled") from None
        if cells is None:
            return
        if not "".join(cells).strip() or [column_key(cell) for cell in cells] == header:
            continue
        if "".join(cells[len(header) :]).strip():
            raise InputError(
                f"{where}: {len(cells)} fields under {len(header)} columns; quote a field that holds {separator!r}"
            )
        yield Row(where, dict(zip(header, cells + [""] * len(header), strict=False)))


def _find_header(path: Path, top: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(top, 1):
        for separator in SEPARATORS:
            header = [column_key(cell) for cell in next(csv.reader([line[:10_000]], delimiter=separator), [])]
            if set(required) <= set(header):
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise InputError(f"{path}, line {number}: the column {twice[0]} is there twice")
                return number, separator, header
    found = f"its first line is {top[0].strip()[:80]!r}" if top else "it is empty"
    raise InputError(f"{path} needs a header with the columns {', '.join(required)}, but {found}")


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().strip('"').lower())
