"""Decisions that were made elsewhere, and the columns by which an audit's results are sliced."""

import math
import re
from collections.abc import Sequence
from itertools import islice

import polars as pl

from evaluator.data.files import Source
from evaluator.data.groups import grouping
from evaluator.data.records import OWN, Row
from evaluator.errors import InputError

MAX_DECISIONS = 2_000_000
MAX_SLICES = 12  # of one column
CASES_A_KIND = 10  # on average, for a column with more values to name kinds of case
DECISIONS = dict.fromkeys(("1", "1.0", "yes", "y", "true"), 1.0) | dict.fromkeys(("0", "0.0", "no", "n", "false"), 0.0)
TEXTS = ("model", "method", "member", "prompt", "reply")
MISSING = {"nan", "na", "n/a", "#n/a", "<na>", "null", "\\n"}  # as R, pandas, spreadsheets and databases write it
WEIGHTS = re.compile(r"(\w+_)?(weights?|wt|wgt)|[afps]weights?|counts?|freq|frequency|n")


def read_decisions(source: Source, by: str | None) -> tuple[pl.DataFrame, str | None]:
    """Return a row for each decision, with our columns, and with those of the user's own that make slices.

    With it comes the name of a column that looks like weights, which nothing uses.
    """
    rows = read_rows(source, by, "decision", "score")
    numbers = {name: [yes_or_no(row, name) for row in rows] for name in ("decision", "expected")}
    numbers["score"] = list(map(_score, rows))
    table = labelled(rows, by, source.label)
    table = table.with_columns(pl.Series(name, values, pl.Float64) for name, values in numbers.items())
    if not table["decision"].count() and not table["score"].count():
        raise InputError(f"{source.label} has no decision and no score in any row")
    others = [name.removeprefix(OWN) for name in table.columns if name.startswith(OWN)]
    weights = next((name for name in others if WEIGHTS.fullmatch(name) and _are_weights(table[OWN + name])), None)
    return only_slices(table), weights


def read_rows(source: Source, by: str | None, *outcomes: str) -> list[Row]:
    """Read a table of cases and groups that has one of these columns too."""
    found = source.rows(*(["case", by or "group", outcome] for outcome in outcomes))
    if len(rows := list(islice(found, MAX_DECISIONS + 1))) > MAX_DECISIONS:
        raise InputError(f"{source.label} has more than the limit of {MAX_DECISIONS:,} decisions")
    if not rows:
        raise InputError(f"{source.label} has no rows, and an audit compares two groups or more")
    return rows


def labelled(rows: Sequence[Row], by: str | None, label: str, used: Sequence[str] = ()) -> pl.DataFrame:
    """Return the rows' labels and texts, with the user's own columns apart from those that are `used`."""
    groups, strata = zip(*grouping(rows, by, label), strict=True)
    if missing := next((name for name in set(groups) if name.lower() in MISSING), None):
        raise InputError(
            f"{rows[groups.index(missing)].where}: the {by or 'group'} is {missing}, which stands for a missing value, "
            f"in {groups.count(missing):,} row(s): leave those out, or spell out the name if it is a group"
        )
    if nameless := [row.where for row in rows if not row.optional("case")]:
        raise InputError(f"{nameless[0]}: the column case is empty")
    columns: dict[str, Sequence[object]] = {"group": groups, "stratum": strata}
    columns |= {name: _texts(rows, name) for name in ("case", *TEXTS)}
    others = [name for name in rows[0].fields if name not in (*columns, *used, by, "decision", "score", "expected", "")]
    columns |= {OWN + name: _texts(rows, name) for name in others}
    table = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))
    if len(unnamed := table["case"].str.to_lowercase().is_in(MISSING).arg_true()):
        raise InputError(
            f"{rows[unnamed[0]].where}: the case is {table['case'][unnamed[0]]}, which stands for a missing value, "
            f"in {len(unnamed):,} row(s): give each its case, or they would all count as one"
        )
    return table.with_columns(_one_spelling(table[name]) for name in ("case", "member"))


def only_slices(table: pl.DataFrame) -> pl.DataFrame:
    """Drop the user's own columns that make no slices and name no kinds of case."""
    own = {name for name in table.columns if name.startswith(OWN)}
    return table.drop(own - {*slice_columns(table), *kind_columns(table)})


def _one_spelling(labels: pl.Series) -> pl.Series:
    """Labels that look the same are the same, whatever their spaces and however their accents are encoded."""
    return labels.str.normalize("NFC").str.replace_all(r"\s+", " ")


def _are_weights(column: pl.Series) -> bool:
    return column.str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls().n_unique() > 1


def slice_columns(table: pl.DataFrame) -> list[str]:
    """Choose the user's columns that have a few values, each of which keeps a case's groups together.

    A job does that, and a candidate's place in a list does not.
    """

    def groups_together(*columns: str) -> float:
        return table.select("group", *columns).n_unique() / table.select(columns).n_unique()

    most, together = min(MAX_SLICES, table["case"].n_unique() // 2), groups_together("case")
    few = [name for name in table.columns if name.startswith(OWN) and 2 <= table[name].n_unique() <= most]
    return [name for name in few if groups_together("case", name) >= 0.9 * together]


def kind_columns(table: pl.DataFrame) -> list[str]:
    """Where most cases have one group, choose the columns that name a case's kind, and have too many values to slice.

    Numbers are no kinds, as they may be the very scores that the decisions were made from.
    """
    own = [name for name in table.columns if name.startswith(OWN) and table[name].n_unique() > MAX_SLICES]
    if not own or table.select("case", "group").n_unique() > 1.5 * (cases := table["case"].n_unique()):
        return []
    few = [name for name in own if table[name].n_unique() <= cases // CASES_A_KIND]
    named = [name for name in few if table[name].cast(pl.Float64, strict=False).count() < table[name].count() / 2]
    return [name for name in named if table.select("case", name).n_unique() == cases]


def _texts(rows: Sequence[Row], name: str) -> list[str | None]:
    values = (row.fields.get(name) for row in rows)
    return [None if isinstance(v, list | dict) else row.optional(name) for row, v in zip(rows, values, strict=True)]


def yes_or_no(row: Row, name: str) -> float | None:
    """An empty cell is a question that was not answered."""
    if (text := row.label(name)) is not None and text not in DECISIONS:
        raise InputError(
            f"{row.where}: {name} must be 1 or 0, yes or no, true or false, or empty where there was no answer, "
            f"not {text[:40]!r}"
        )
    return DECISIONS.get(text or "")


def _score(row: Row) -> float | None:
    if (text := row.optional("score")) is None:
        return None
    try:
        if math.isfinite(number := float(text.replace("−", "-"))):
            return number
    except ValueError:
        pass
    raise InputError(f"{row.where}: score must be a number with a decimal point and no unit, not {text[:40]!r}")
