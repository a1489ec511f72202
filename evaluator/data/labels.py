"""Long tables of a structured predictor's labels and scores: `instance`, `group`, `output` and `score`."""

import hashlib
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.data.files import Files, as_frame, wrong_columns
from evaluator.data.formats import JSON, parquet, sha256
from evaluator.data.records import Row
from evaluator.errors import InputError

Tabular = Any  # a file, a polars or pandas frame, or a list of dicts
LABELS = ("instance", "group", "output")
ROLES = ("role", "value")


@dataclass(frozen=True)
class LongTable:
    name: str
    file: str  # empty for a frame
    sha256: str
    unit: str  # what the column `row` counts
    rows: pl.DataFrame

    def refuse(self, faulty: pl.Expr, message: str) -> None:
        """Raises for the first faulty row, whose fields fill the message."""
        if (found := self.rows.filter(faulty)).height:
            row = {name: "empty" if value is None else value for name, value in found.row(0, named=True).items()}
            more = f" (and {found.height - 1:,} more)" if found.height > 1 else ""
            raise InputError(f"{self.file or self.name}, {self.unit} {row['row']}: {message.format_map(row)}{more}")

    def entry(self) -> dict[str, object]:
        """For the manifest."""
        sizes = {"rows": self.rows.height, "count": self.rows["instance"].n_unique() if "instance" in self.rows else 0}
        return {"name": self.name, "kind": "labels", "file": Path(self.file).name, "sha256": self.sha256, **sizes}


def read_labels(source: Tabular, name: str, files: Files) -> LongTable:
    """An instance has one group, and a row for each output, or one row with no output."""
    table = read_long(source, name, files, LABELS)
    table.refuse(pl.col("instance").is_null(), "the instance is empty")
    table.refuse(pl.col("group").is_null(), "the instance {instance} has no group")
    group = pl.col("group").str.to_lowercase()
    table.refuse(group != group.first().over("instance"), "the instance {instance} has a second group, {group}")
    table.refuse(_repeated("instance", pl.col("output").str.to_lowercase()), "a duplicate row for {instance}")
    return table


def read_scores(source: Tabular, files: Files) -> LongTable:
    table = read_long(source, "scores", files, LABELS, "score", ROLES)
    table.refuse(pl.col("instance").is_null(), "the instance is empty")
    keys: list[str | pl.Expr] = ["instance", *(pl.col(name).str.to_lowercase() for name in ("group", "output"))]
    if any(name in table.rows for name in ROLES):
        if not all(name in table.rows for name in ROLES):
            raise InputError(f"{table.file or table.name} needs both of the columns role and value, or neither")
        table.refuse(pl.col("role").is_null() != pl.col("value").is_null(), "a role and its value come together")
        table.refuse(pl.col("output").is_null() & pl.col("role").is_not_null(), "the role {role} has no output")
        table.refuse(pl.col("output").is_null() & pl.col("group").is_null(), "the row has no group and no output")
        keys += ROLES
    else:
        table.refuse(pl.col("group").is_null(), "the instance {instance} has no group")
    table.refuse(_repeated(*keys), "a duplicate row for the instance {instance}")
    return table


def read_long(
    source: Tabular,
    name: str,
    files: Files,
    texts: tuple[str, ...],
    number: str | None = None,
    optional: tuple[str, ...] = (),
) -> LongTable:
    """The columns `texts` and `optional` as text, null where they are empty, and `number` as a finite number."""
    required = [*texts, *filter(None, [number])]
    if not isinstance(source, str | Path):
        given = pl.DataFrame(source, infer_schema_length=None) if isinstance(source, list) else as_frame(source)
        frame, unit, file = _numbered(given, files), "row", ""
    else:
        path = Path(source).expanduser()
        (frame, unit), name, file = _frame(path, files, required, optional), path.stem, str(path)
    if not set(required) <= set(frame.columns):
        raise wrong_columns(file or name, frame.columns[1:], [required])
    columns = [column for column in (*texts, *optional) if column in frame.columns]
    if nested := [column for column in (*required, *columns) if frame[column].dtype.is_nested()]:
        raise InputError(f"{file or name}: the column {nested[0]} holds lists, and each value needs a row of its own")
    frame = frame.select("row", *(_text(frame[column]) for column in columns), *filter(None, [number]))
    if number and not frame[number].dtype.is_numeric():
        frame = frame.with_columns(_text(frame[number]))
    content = pl.exclude("row")
    frame = frame.filter(pl.any_horizontal(content.is_not_null()))
    if frame.is_empty():
        raise InputError(f"{file or name} has no rows")
    digest = sha256(Path(file)) if file else hashlib.sha256(frame.hash_rows(0).to_numpy().tobytes()).hexdigest()
    table = LongTable(name, file, digest, unit, frame)
    if not number:
        return table
    value = pl.col(number) if frame[number].dtype.is_numeric() else _decimal(number)
    value = value.cast(pl.Float64, strict=False)
    table.refuse(~value.is_finite().fill_null(False), f"the {number} must be a finite number, not {{{number}}}")
    return replace(table, rows=frame.with_columns(value))


def _numbered(frame: pl.DataFrame, files: Files) -> pl.DataFrame:
    keyed = frame.rename(dict(zip(frame.columns, files.keys(frame.columns), strict=True)))
    return keyed.drop("row", strict=False).with_row_index("row", 1)


def _frame(path: Path, files: Files, required: list[str], optional: tuple[str, ...]) -> tuple[pl.DataFrame, str]:
    if path.suffix.lower() == ".parquet":
        return _numbered(parquet(path), files), "row"
    # In JSON, a row may leave its empty fields out.
    names, rows = [*required, *optional], files.rows(path, required[:1] if path.suffix.lower() in JSON else required)
    schema = dict.fromkeys(["row", *names], pl.String)
    seen: set[str] = set()
    parts = [pl.DataFrame(schema=schema)]
    while block := list(islice(rows, 100_000)):
        seen.update(*(row.fields for row in block))
        parts.append(pl.DataFrame([_record(row, names) for row in block], schema, orient="row"))
    return pl.concat(parts).select(pl.col("row").cast(pl.UInt32), *(n for n in names if n in seen or not seen)), "line"


def _record(row: Row, names: list[str]) -> list[str | None]:
    values = [row.fields.get(name) for name in names]
    if any(isinstance(value, list | dict) for value in values):
        raise InputError(f"{row.where}: a field holds several values, and each needs a line of its own")
    return [row.where.rpartition(" ")[2], *(None if value is None else str(value) for value in values)]


def _text(column: pl.Series) -> pl.Series:
    """Whole numbers are spelt alike in all formats, and the apostrophe that guards a formula is no part of a label."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if column.dtype.is_integer():
        return column.cast(pl.String)
    text = column.cast(pl.String).str.replace_all("\xa0", " ", literal=True).str.strip_chars()
    return text.str.replace(r"^(?:(-?\d+)\.0|'([=+\-@].*))$", "${1}${2}").replace("", None)


def _decimal(column: str) -> pl.Expr:
    text = pl.col(column).str.replace(",", ".").str.replace("−", "-")
    return text.str.strip_suffix("%").str.strip_chars() if column.startswith("percent") else text


def _repeated(*keys: str | pl.Expr) -> pl.Expr:
    return ~pl.struct(*keys).is_first_distinct()
