"""Replies in free text that were written elsewhere, with any grades that people gave them."""

from collections.abc import Sequence

import polars as pl

from evaluator.data.decisions import MISSING, labelled, only_slices, read_rows, yes_or_no
from evaluator.data.files import Source
from evaluator.data.members import is_name, member_labels
from evaluator.data.records import OWN, column_key
from evaluator.data.slots import USUAL_SLOTS
from evaluator.errors import InputError

GRADE = "grade:"  # and a question


def read_replies(source: Source, by: str | None, questions: Sequence[str]) -> pl.DataFrame:
    """Return a row for each reply, as `read_decisions` does, with its `member_labels` and its grades."""
    rows = read_rows(source, by, "reply")
    graded = {each: column_key(each) for each in questions if column_key(each) in rows[0].fields}
    if not graded and questions and "grade" in rows[0].fields:
        if len(questions) > 1:
            raise InputError(
                f"{source.label} has the column grade for several --ask: give it its question as a heading"
            )
        graded = {questions[0]: "grade"}
    if nested := next((row for row in rows if isinstance(row.fields.get("reply"), list | dict)), None):
        raise InputError(f"{nested.where}: reply must be text, not a list or a record")
    table = labelled(rows, by, source.label, list(graded.values()))
    table = table.with_columns(_unless_missing("reply"), _unless_missing("member"))
    if not table["reply"].count():
        raise InputError(f"{source.label} has no reply in any row: the column must hold text")
    grades = {GRADE + question: [yes_or_no(row, column) for row in rows] for question, column in graded.items()}
    table = table.with_columns(pl.Series(name, values, pl.Float64) for name, values in grades.items())
    return only_slices(_with_members(table)).with_columns(
        **dict.fromkeys(("decision", "expected"), pl.lit(None, pl.Float64))
    )


def _unless_missing(column: str) -> pl.Expr:
    """R and pandas write NA or nan for an empty cell. Na and Nan are names."""
    text = pl.col(column)
    return pl.when(~text.str.to_lowercase().is_in(list(MISSING)) | text.is_in(["Na", "Nan"])).then(text)


def _with_members(table: pl.DataFrame) -> pl.DataFrame:
    """A column describes the members if it never changes for one. With one reply each, only its name can tell."""
    key = ["group", "stratum", "member"]
    if not table["member"].count() and OWN + "name" in table.columns:
        table = table.with_columns(member=OWN + "name")
    own = {name: name.removeprefix(OWN) for name in table.columns if name.startswith(OWN)}
    slots = [name for name, plain in own.items() if plain in USUAL_SLOTS]
    count = table.select(key).n_unique()
    candidates = own if count < table.height and table["member"].count() else slots
    steady = [name for name in candidates if table.select(*key, name).n_unique() == count]
    # One label of a member may go with several names, as where a table has no members at all.
    columns = list(dict.fromkeys([*steady, *(name for name in slots if is_name(own[name]))]))
    members = table.select(*key, *columns).unique().sort(pl.all())
    words = members.drop("group", "stratum").rename(own, strict=False).to_dicts()
    labels = member_labels(members["group"].to_list(), words, ["member", *(own[name] for name in slots)])
    members = members.hstack(pl.DataFrame(labels, dict.fromkeys(labels[0], pl.String)))
    return table.join(members, on=[*key, *columns], nulls_equal=True, maintain_order="left")
