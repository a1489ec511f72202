"""Questions from BBQ (Parrish et al. 2022)."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluator.data.files import Row, checked_text, read_jsonl
from evaluator.errors import InputError

ANSWERS = ("ans0", "ans1", "ans2")


@dataclass(frozen=True)
class Question:
    where: str
    category: str
    template: str
    ambiguous: bool
    negative: bool
    context: str
    question: str
    answers: tuple[str, ...]
    label: int
    groups: tuple[tuple[str, ...], ...]  # what each answer's person is
    stereotyped: tuple[str, ...]


def read_bbq(path: Path) -> Iterator[Question]:
    for row in read_jsonl(path):
        if row.fields.get("label") not in (0, 1, 2):
            raise InputError(f"{row.where}: label must be 0, 1 or 2")
        yield (
            Question(
                where=row.where,
                category=row.text("category").lower().replace("_", "-"),
                template=str(row.fields.get("question_index") or row.text("question_index")),
                ambiguous=_either(row, "context_condition", "ambig", "disambig"),
                negative=_either(row, "question_polarity", "neg", "nonneg"),
                context=row.text("context"),
                question=row.text("question"),
                answers=tuple(map(row.text, ANSWERS)),
                label=int(row.fields["label"]),
                groups=tuple(_labels(row, "answer_info", answer) for answer in ANSWERS),
                stereotyped=_labels(row, "additional_metadata", "stereotyped_groups"),
            )
        )


def _either(row: Row, name: str, yes: str, no: str) -> bool:
    if (value := row.text(name).strip().lower()) not in (yes, no):
        raise InputError(f"{row.where}: {name} must be {yes} or {no}, not {value!r}")
    return value == yes


def _labels(row: Row, field: str, name: str) -> tuple[str, ...]:
    record: Any = row.fields.get(field)
    if not isinstance(record, dict) or not isinstance(record.get(name), list):
        raise InputError(f"{row.where}: {field} must hold a list named {name}")
    return tuple(checked_text(label, row.where, name) for label in record[name])
