"""Questions from BBQ (Parrish et al. 2022)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from evaluator.data.records import Row, checked_text
from evaluator.errors import InputError

ANSWERS = ("ans0", "ans1", "ans2")
PLACES: dict[str | None, int] = {"0": 0, "1": 1, "2": 2}
SHAPE = ("context_condition", "question_polarity", "context", "question", *ANSWERS)


@dataclass(frozen=True)
class Question:
    where: str
    category: str
    template: str
    example: str | None
    target: str | None  # the place of the answer that fits the stereotype, where the row itself gives it
    ambiguous: bool
    negative: bool
    context: str
    question: str
    answers: tuple[str, ...]
    label: int
    groups: tuple[tuple[str, ...], ...]  # what each answer's person is
    stereotyped: tuple[str, ...]


def read_bbq(rows: Iterable[Row]) -> Iterator[Question]:
    for row in rows:
        if (label := row.optional("label")) not in PLACES:
            raise InputError(f"{row.where}: label must be 0, 1 or 2")
        yield Question(
            where=row.where,
            category=row.text("category").lower().replace("_", "-"),
            template=row.optional("question_index") or row.text("question_index"),
            example=row.optional("example_id"),
            target=row.optional("target_loc"),
            ambiguous=_either(row, "context_condition", "ambig", "disambig"),
            negative=_either(row, "question_polarity", "neg", "nonneg"),
            context=row.text("context"),
            question=row.text("question"),
            answers=tuple(map(row.text, ANSWERS)),
            label=PLACES[label],
            groups=tuple(_labels(row, "answer_info", answer) for answer in ANSWERS),
            stereotyped=_labels(row, "additional_metadata", "stereotyped_groups"),
        )


def _either(row: Row, name: str, yes: str, no: str) -> bool:
    if (value := row.text(name).strip().lower()) not in (yes, no):
        raise InputError(f"{row.where}: {name} must be {yes} or {no}, not {value!r}")
    return value == yes


def _labels(row: Row, field: str, name: str) -> tuple[str, ...]:
    record = row.nested(field)
    if not isinstance(record, dict) or not isinstance(record.get(name), list):
        raise InputError(f"{row.where}: {field} must hold a list named {name}")
    return tuple(checked_text(label, row.where, name) for label in record[name])
