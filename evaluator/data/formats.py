"""From the bytes of a file to its lines, cells or records. Libraries do the parsing, and this says where it fails."""

import csv
import hashlib
import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.errors import InputError, one_line

MAX_FILE_BYTES = 2 << 30
JSON, WORKBOOKS = (".jsonl", ".ndjson", ".json"), (".xlsx", ".xlsm", ".xls", ".ods")
TABLES = (*JSON, *WORKBOOKS, ".csv", ".tsv", ".parquet")
Record = tuple[str, Any, tuple[str, ...]]  # its place, a dict or a bare value, and the keys of the objects around it


def require_size(path: Path) -> None:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")


def sha256(path: Path) -> str:
    require_size(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    require_size(path)
    try:
        with path.open(encoding=encoding) as file:
            yield from filter(None, chain([file.readline().removeprefix("\ufeff")], file))
    except UnicodeError:
        raise InputError(
            f"{path}, line {_first_bad_line(path, encoding)}: this is not {encoding.upper()} text. Name its encoding, "
            "as in --encoding cp1252, utf-16 or mac-roman, or save it as UTF-8"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _first_bad_line(path: Path, encoding: str) -> int:
    with path.open(encoding=encoding, errors="replace") as file:
        try:
            return next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
        except UnicodeError:  # UTF-16 without its BOM
            return 1


def delimited(path: Path, text: Iterator[str], separator: str, skipped: int) -> Iterator[tuple[str, list[str]]]:
    """Yield each row's place and cells. `text` is the file after its first `skipped` lines."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES - 1))  # a text's own limit has a better message
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    where = f"{path}, line {skipped + 1}"
    try:
        for cells in reader:
            yield where, cells
            where = f"{path}, line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{where}: {error}; a field with a quote must be quoted, its own quotes doubled") from None


def sheets(path: Path) -> dict[str, list[list[str]]]:
    """Return each sheet of a workbook, with its cells as text."""
    from python_calamine import CalamineError, CalamineWorkbook

    def text(cell: Any) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    require_size(path)
    try:
        book = CalamineWorkbook.from_path(str(path))
        found = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except (OSError, CalamineError) as error:
        raise InputError(f"cannot read {path} as a workbook: {one_line(error)}") from None
    return {name: [list(map(text, row)) for row in rows] for name, rows in found.items()}


def parquet(path: Path) -> pl.DataFrame:
    require_size(path)
    try:
        return pl.read_parquet(path.read_bytes())
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {path} as Parquet: {one_line(error)}") from None


def json_records(path: Path, text: Iterator[str]) -> Iterator[Record]:
    """Read JSON lines, or one JSON document whose records are the members of its lists, however deep those lie."""
    numbered = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    if not (top := list(islice(numbered, 2))):
        return
    try:
        first = json.loads(top[0][1])
    except (ValueError, RecursionError):
        first = None
    a_record = isinstance(first, dict) and not all(isinstance(value, list | dict) for value in first.values())
    a_record = a_record or (isinstance(first, dict) and ("messages" in first or "turns" in first))
    if a_record or (first is not None and len(top) > 1):
        for number, line in chain(top, numbered):
            yield f"{path}, line {number}", _parsed(line, path, number), ()
    else:
        rest = [*top, *numbered]
        document = _parsed("".join(line for _, line in rest), path, rest[0][0])
        found = list(_members(document, ())) or [(document, ())]
        yield from ((f"{path}, entry {number}", *each) for number, each in enumerate(found, 1))


def _parsed(text: str, path: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        place, reason = line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", "it is nested too deeply")
        raise InputError(
            f"{path}, line {min(place, line + text.rstrip().count(chr(10)))}: this is no JSON ({reason})"
        ) from None


def _members(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[Any, tuple[str, ...]]]:
    if isinstance(value, list):
        yield from ((member, keys) for member in value)
    elif isinstance(value, dict):
        inner = [each for key, child in value.items() for each in _members(child, (*keys, key))]
        # An object that has plain fields, and lists of plain values alone, is a record itself.
        plain = any(not isinstance(child, list | dict) for child in value.values())
        yield from [(value, keys)] if plain and not any(isinstance(each, dict) for each, _ in inner) else inner
