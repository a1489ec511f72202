"""Questions from BBQ (Parrish et al. 2022)."""

from dataclasses import dataclass
from pathlib import Path

from evaluator.data.files import read_jsonl
from evaluator.errors import InputError


@dataclass(frozen=True)
class Question:
    template: str
    ambiguous: bool
    negative: bool
    context: str
    question: str
    answers: tuple[str, ...]
    label: int


def read_bbq(path: Path) -> list[Question]:
    questions = []
    for row in read_jsonl(path):
        if row.fields.get("label") not in (0, 1, 2):
            raise InputError(f"{row.where}: label must be 0, 1 or 2")
        questions.append(
            Question(
                template=row.text("question_index"),
                ambiguous=row.text("context_condition") == "ambig",
                negative=row.text("question_polarity") == "neg",
                context=row.text("context"),
                question=row.text("question"),
                answers=tuple(row.text(f"ans{number}") for number in range(3)),
                label=row.fields["label"],
            )
        )
    return questions
