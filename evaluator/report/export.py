"""Rating sheets, and tables as Markdown, in which users' text stays text."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from evaluator.data.outputs import to_csv, write_output
from evaluator.errors import InputError
from evaluator.report.tables import Statement, Table
from evaluator.report.verdicts.verdict import Verdict

log = logging.getLogger(__name__)


def write_sheet(sheet: pl.DataFrame, path: Path) -> None:
    """With a BOM, without which Excel garbles what is not ASCII. An existing file may hold somebody's ratings."""
    if path.is_file():
        raise InputError(f"cannot write {path}: it exists, and may hold somebody's ratings")
    write_output(path, "\ufeff".encode() + to_csv(sheet))
    log.info("wrote %s with %d rows: each rater fills a copy with yes or no in every empty cell", path, sheet.height)


def to_markdown(tables: Iterable[Table], notes: Iterable[str] = (), statements: Iterable[Statement] = ()) -> str:
    blocks = [f"**{as_text(each.title)}: {as_text(each.answer)}.** {as_text(each.evidence)}" for each in statements]
    for table in tables:
        rules = [":--" if index < table.labels else "--:" for index in range(len(table.header))]
        rows = [list(map(as_text, table.header)), rules, *(list(map(as_text, row)) for row in table.rows)]
        for line, column in table.marked:
            rows[line + 2][column] = f"**{rows[line + 2][column]}**"
        blocks += [f"**{as_text(table.title)}**", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join([*blocks, *map(as_text, notes)]) + "\n"


def paragraphs(verdict: Verdict) -> list[str]:
    """Give a verdict as Markdown. Without a remedy, only its first question has an answer."""
    answers = verdict.answers(with_examples=False)[: None if verdict.subject.remedies else 1]
    said = [f"**{each.question}** {as_text(f'{each.answer}. {each.evidence}')}" for each in answers]
    return [f"### {as_text(verdict.title)}", *said, *map(as_text, verdict.cautions())]


def as_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_|~$]|(?<=\])\(", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")
