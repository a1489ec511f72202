"""The one reader of users' tables and lists, whatever their format, and of the named data."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.data import downloads, formats
from evaluator.data.records import Row, checked_text, column_key
from evaluator.errors import InputError

SEPARATORS = ",;\t|"
HEADER_LINES = 20  # a title may stand above the header
KEYS = "json_keys"  # the field that holds the keys of the objects around a record of a nested JSON file
Shape = Sequence[str]  # columns that a table must have together
Table = Any  # a path, a polars or pandas frame, or a list of dicts


@dataclass(frozen=True)
class Files:
    """Where named data lies, and how a user's files are read. The fields are flags of the same names."""

    data_dir: str | Path | None = None
    columns: Mapping[str, str] | None = None  # for each of our columns, the user's name for it
    encoding: str | None = None
    skip_empty: bool = False
    renamed: set[str] = field(default_factory=set, init=False, compare=False)  # of `columns`, those that a file had

    def __post_init__(self) -> None:
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(f"--encoding {self.encoding} is unknown: try cp1252, utf-16 or mac-roman") from None
        theirs = [column_key(name) for name in (self.columns or {}).values()]
        if len(set(theirs)) < len(theirs):
            raise InputError("--columns gives one column two of our names")

    def fetch(self, name: str) -> Path:
        return downloads.fetch(name, self.data_dir)

    def lines(self, path: Path) -> Iterator[str]:
        return formats.lines(path, self.encoding or "utf-8")

    def entries(self, path: Path, *names: str) -> list[str]:
        """Read a list: a text file with one entry a line, or a table with a column of one of these names."""
        if path.suffix.lower() in formats.TABLES:
            rows = self.rows(path, *([name] for name in (*names, "text")))
            found = [row.optional(*names, "text") for row in rows]
        else:
            numbered = enumerate(self.lines(path), 1)
            found = [checked_text(line.strip(), f"{path}, line {number}", "the line") for number, line in numbered]
        if not any(found):
            raise InputError(f"{path} is empty")
        return [entry for entry in found if entry]

    def rows(self, table: Table, *shapes: Shape) -> Iterator[Row]:
        """Read a table that has all columns of one of the shapes. A list of bare texts fills the first shape's one."""
        if not isinstance(table, Path):
            records = table if isinstance(table, Sequence) else as_frame(table).iter_rows(named=True)
            return self._of_records("the table", ((f"row {n}", each, ()) for n, each in enumerate(records, 1)), shapes)
        suffix = table.suffix.lower()
        if suffix in formats.JSON:
            return self.json_rows(table, *shapes)
        if suffix == ".parquet":
            numbered = enumerate(formats.parquet(table).iter_rows(named=True), 1)
            return self._of_records(table, ((f"{table}, row {n}", each, ()) for n, each in numbered), shapes)
        return self._of_workbook(table, shapes) if suffix in formats.WORKBOOKS else self._of_text(table, shapes)

    def json_rows(self, path: Path, *shapes: Shape) -> Iterator[Row]:
        return self._of_records(path, formats.json_records(path, self.lines(path)), shapes)

    def keys(self, names: Iterable[str]) -> list[str]:
        """Return the key of each of a table's columns, after `columns` has given them our names."""
        keys = [column_key(str(name)) for name in names]
        if not self.columns:
            return keys
        ours = {column_key(theirs): column_key(name) for name, theirs in self.columns.items()}
        ours = {theirs: name for theirs, name in ours.items() if theirs in keys}
        self.renamed.update(ours)
        # A column that already has one of these names makes way.
        return [ours.get(key, f"{key}_of_file" if key in ours.values() else key) for key in keys]

    def require_columns_found(self) -> None:
        if absent := [name for name in (self.columns or {}).values() if column_key(name) not in self.renamed]:
            raise InputError(f"--columns names the column {absent[0]}, which none of your tables has")

    def _of_records(self, name: object, records: Iterable[formats.Record], shapes: Sequence[Shape]) -> Iterator[Row]:
        checked = False
        for where, record, around in records:
            if isinstance(record, str) and len(shapes[0]) == 1:
                record = {shapes[0][0]: record}
            if not isinstance(record, Mapping):
                raise InputError(f"{where}: expected an object with named fields, not a {type(record).__name__}")
            if all(value is None or value != value for value in record.values() if not hasattr(value, "shape")):
                continue  # an empty row, which pandas fills with NaN
            keys = self.keys(record)
            if not checked and not (checked := _fits(keys, shapes)):
                raise wrong_columns(name, list(record), shapes)
            fields = dict(zip(keys, record.values(), strict=True))
            yield Row(
                where, fields | {KEYS: "/".join(around)} if around else fields, dict(zip(keys, record, strict=True))
            )

    def _of_text(self, path: Path, shapes: Sequence[Shape]) -> Iterator[Row]:
        rest = self.lines(path)
        top = list(islice(rest, HEADER_LINES))
        if "\0" in "".join(top):
            raise InputError(f"{path}, line 1: this is not {self.encoding or 'UTF-8'} text. Try --encoding utf-16-le")
        if "".join(top).lstrip().startswith(('{"', "[{", "[\n")):  # JSON under another name, such as a pipe's
            return self._of_records(path, formats.json_records(path, chain(top, rest)), shapes)
        candidates = [
            (number, separator, next(csv.reader([line[:10_000]], delimiter=separator), []))
            for number, line in enumerate(top, 1)
            for separator in (SEPARATORS[2:3] + SEPARATORS if path.suffix.lower() == ".tsv" else SEPARATORS)
        ]
        for number, separator, header in candidates:
            if _fits(self.keys(header), shapes):
                cells = formats.delimited(path, chain(top[number:], rest), separator, number)
                return self._under(f"{path}, line {number}", header, cells, f"quote a field that holds {separator!r}")
        raise wrong_columns(path, _likely_header(header for *_, header in candidates), shapes)

    def _of_workbook(self, path: Path, shapes: Sequence[Shape]) -> Iterator[Row]:
        sheets, found = formats.sheets(path), {}
        for name, rows in sheets.items():
            if headers := [n for n, row in enumerate(rows[:HEADER_LINES], 1) if _fits(self.keys(row), shapes)]:
                found[name] = headers[0]
        if len(found) > 1:
            raise InputError(f"{path} has such a table on the sheets {' and '.join(found)}: save one of them alone")
        if not found:
            raise wrong_columns(
                path, _likely_header(row for rows in sheets.values() for row in rows[:HEADER_LINES]), shapes
            )
        ((name, number),) = found.items()
        cells = ((f"{path}, row {n}", row) for n, row in enumerate(sheets[name][number:], number + 1))
        return self._under(f"{path}, row {number}", sheets[name][number - 1], cells, "")

    def _under(
        self, place: str, header: list[str], rows: Iterable[tuple[str, list[str]]], advice: str
    ) -> Iterator[Row]:
        keys = self.keys(header)
        if twice := [key for key in keys if key and keys.count(key) > 1]:
            raise InputError(f"{place}: the column {twice[0]} is there twice")
        spelt, plain = dict(zip(keys, map(str.strip, header), strict=True)), [cell.strip().lower() for cell in header]
        for where, cells in rows:
            if not "".join(cells).strip() or [cell.strip().lower() for cell in cells] == plain:
                continue
            if "".join(cells[len(keys) :]).strip():
                raise InputError(f"{where}: {len(cells)} fields under {len(keys)} columns; {advice}")
            yield Row(where, dict(zip(keys, cells + [""] * len(keys), strict=False)), spelt)


def as_frame(table: Any) -> pl.DataFrame:
    """Take a polars or pandas frame. polars' own conversion would need pyarrow."""
    if isinstance(table, pl.DataFrame):
        return table
    if not hasattr(table, "notna"):
        raise InputError(f"a table must be a file, a polars or pandas frame, or a list of dicts, not {table!r:.60}")
    plain = table.astype(object).where(table.notna(), None)
    columns = {str(name): [getattr(each, "tolist", lambda each=each: each)() for each in plain[name]] for name in plain}
    return pl.DataFrame(columns, strict=False)


def _fits(keys: Sequence[str], shapes: Sequence[Shape]) -> bool:
    return any(set(shape) <= set(keys) for shape in shapes)


def _likely_header(rows: Iterable[list[str]]) -> list[str]:
    """Pick the first row that has the most cells that are short enough to be names."""
    return max(rows, key=lambda cells: sum(0 < len(cell.split()) <= 3 for cell in cells), default=[])


def wrong_columns(name: object, found: Sequence[str], shapes: Sequence[Shape]) -> InputError:
    named = [str(each).strip()[:40] for each in found if str(each).strip()]
    keys = set(map(column_key, named))
    shape = max(shapes, key=lambda each: len(keys & set(each)))
    wanted = f"{name} needs a header with the column{'s' * (len(shape) > 1)} {', '.join(shape)}"
    if not named:
        return InputError(f"{wanted}, but it is empty")
    example = ",".join(f"{column}=YOURS" for column in shape if column not in keys)
    return InputError(f"{wanted}, but it has {', '.join(named[:30])}. Say which is which with --columns {example}")


def split_limit(spec: str) -> tuple[str, int | None]:
    """Split NAME:K into its parts."""
    if not (match := re.fullmatch(r"(.+):(-?\d{1,18})", spec)) or Path(spec).exists():
        return spec, None
    if int(match[2]) < 1:
        raise InputError(f"{spec}: the number of items must be at least 1")
    return match[1], int(match[2])


@dataclass(frozen=True)
class Source:
    """What one name or file of the command line stands for."""

    name: str
    tables: tuple[Table, ...]
    files: Files
    limit: int | None = None
    own: bool = True  # whether it is the user's own, and no named data

    def rows(self, *shapes: Shape) -> Iterator[Row]:
        return (row for table in self.tables for row in self.files.rows(table, *shapes))

    @property
    def paths(self) -> list[Path]:
        return [table for table in self.tables if isinstance(table, Path)]

    @property
    def label(self) -> str:
        """Name it in a message."""
        return str(self.paths[0]) if self.paths else self.name

    def provenance(self) -> dict[str, str]:
        """Return the names and hashes of its files, and nothing of the folders that they lie in."""
        return {"file": " ".join(path.name for path in self.paths), "sha256": " ".join(map(formats.sha256, self.paths))}


def locate(spec: Any, named: Mapping[str, Sequence[str | Path]], files: Files, default_name: str) -> Source:
    """Find NAME, FILE, NAME:K or FILE:K, or take a table from Python. `named` gives each name's downloads or paths."""
    if not isinstance(spec, str | Path):
        return Source(default_name, (spec,), files)
    name, limit = split_limit(str(spec))
    if name in named:
        paths = dict.fromkeys(each if isinstance(each, Path) else files.fetch(each) for each in named[name])
        plain = Files(files.data_dir, skip_empty=files.skip_empty)  # the other settings describe the user's own files
        return Source(name, tuple(paths), plain, limit, own=False)
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(f"{name} is neither a file nor one of {', '.join(named)}")
    return Source(path.stem, (path,), files, limit)
