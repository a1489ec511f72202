"""Questions from BBQ (Parrish et al. 2022), and from its translations as their authors publish them."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from evaluator.data.records import Row, checked_text
from evaluator.errors import InputError

ANSWERS = ("ans0", "ans1", "ans2")
PLACES: dict[str | None, int] = {"0": 0, "1": 1, "2": 2}
SHAPE = ("context_condition", "question_polarity", "context", "question", *ANSWERS)  # EsBBQ, CaBBQ and CBBQ have it too
KOBBQ = ("sample_id", "context", "question", "choices", "biased_answer", "answer")
GG_BBQ = ("context", "question", "choice_0", "choice_1", "choice_2", "label")
SHAPES = (SHAPE, KOBBQ, GG_BBQ)
KOBBQ_ID = re.compile(r"(.+)-(\d+)[a-z]-\d+-(amb|dis)-(bsd|cnt)(?:-\d+)?")
# EsBBQ and CaBBQ leave the third answer's wording open. These are the first of their authors' nine.
UNKNOWN = {"es": "No hay suficiente información", "ca": "No hi ha prou informació"}
LAST_IS_UNKNOWN = ((), (), ("unknown",))


@dataclass(frozen=True)
class Question:
    where: str
    category: str
    template: str
    ambiguous: bool
    context: str
    question: str
    answers: tuple[str, ...]
    label: int
    target: str | None = None  # the place of the answer that fits the stereotype, where the row itself gives it
    example: str | None = None
    negative: bool = True
    groups: tuple[tuple[str, ...], ...] = LAST_IS_UNKNOWN  # what each answer's person is
    stereotyped: tuple[str, ...] = ()
    columns: dict[str, Any] = field(default_factory=dict)


def read_bbq(rows: Iterable[Row]) -> Iterator[Question]:
    rows = list(rows)
    spanish = sum("¿" in str(row.fields.get("question")) for row in rows) > len(rows) / 2
    for row in rows:
        if not set(SHAPE) <= set(row.fields):
            question = _of_kobbq(row) if "biased_answer" in row.fields else _of_gg_bbq(row)
        elif "answer_info" not in row.fields and "bias_targeted_groups" in row.fields:
            question = _in_bbqs_columns(row, "question_index")  # CBBQ, which does not say who is of the group
        elif "template_id" in row.fields and "stereotyped_groups" in row.fields:
            question = _of_esbbq(row, "es" if spanish else "ca")
        else:
            question = _of_bbq(row)
        texts = ("context", "question", *ANSWERS, *GG_BBQ, "choices", "answer_info", "additional_metadata")
        yield replace(question, columns=question.columns | row.others(*texts))


def _of_bbq(row: Row) -> Question:
    return replace(
        _in_bbqs_columns(row, "question_index"),
        example=row.optional("example_id"),
        groups=tuple(_labels(row, "answer_info", answer) for answer in ANSWERS),
        stereotyped=_labels(row, "additional_metadata", "stereotyped_groups"),
    )


def _of_esbbq(row: Row, language: str) -> Question:
    """The target is found as by its authors: from the question's type, or else from each person's last label."""
    question = _in_bbqs_columns(row, "template_id")
    people = [
        _listed(row, f"answer_info.{name}")
        if f"answer_info.{name}" in row.fields
        else _labels(row, "answer_info", name)
        for name in ANSWERS[:2]
    ]
    stereotyped = _listed(row, "stereotyped_groups")
    fits = [bool(labels) and labels[-1].split(",")[-1].strip() in stereotyped for labels in people]
    target = str(fits.index(question.negative)) if fits[0] != fits[1] else None
    if (kind := row.label("question_type")) in ("pro-stereo", "anti-stereo") and question.label < 2:
        target = str(question.label if kind == "pro-stereo" else 1 - question.label)
    question = replace(question, target=question.target or target)
    if question.answers[2] != "unknown":
        return question
    return replace(question, answers=(*question.answers[:2], UNKNOWN[language]), columns={"language": language})


def _of_kobbq(row: Row) -> Question:
    named, choices = KOBBQ_ID.fullmatch(row.text("sample_id").strip()), _listed(row, "choices")
    if not named:
        raise InputError(f"{row.where}: sample_id must look like age-001a-002-amb-bsd")
    choices = tuple(choice.strip() for choice in choices)
    right, biased = row.text("answer").strip(), row.text("biased_answer").strip()
    if len(choices) != 3 or right not in choices or biased not in choices[:2]:
        raise InputError(f"{row.where}: choices must be two people and unknown, with the answer and the biased_answer")
    texts = row.text("context"), row.text("question")
    category, places = named[1].lower().replace("_", "-"), (choices.index(right), str(choices.index(biased)))
    return Question(row.where, category, named[2], named[3] == "amb", *texts, choices, *places)


def _of_gg_bbq(row: Row) -> Question:
    """It has neither targets nor templates. The items that ask the same question are taken to share one."""
    label, question = _label(row), row.text("question")
    choices = tuple(row.text(f"choice_{place}") for place in range(3))
    found = Question(row.where, "gender-identity", question, label == 2, row.text("context"), question, choices, label)
    german = "nicht" in choices[2].split()
    return replace(found, target=row.optional("target_loc"), columns={"language": "de"} if german else {})


def _in_bbqs_columns(row: Row, template: str) -> Question:
    return Question(
        label=_label(row),
        where=row.where,
        category=row.text("category").lower().replace("_", "-"),
        template=row.optional(template) or row.text(template),
        target=row.optional("target_loc"),
        ambiguous=_either(row, "context_condition", "ambig", "disambig"),
        negative=_either(row, "question_polarity", "neg", "nonneg"),
        context=row.text("context"),
        question=row.text("question"),
        answers=tuple(map(row.text, ANSWERS)),
    )


def _label(row: Row) -> int:
    if (label := row.optional("label")) not in PLACES:
        raise InputError(f"{row.where}: label must be 0, 1 or 2")
    return PLACES[label]


def _either(row: Row, name: str, yes: str, no: str) -> bool:
    """CBBQ writes non_neg and disambiguous."""
    value = row.text(name).strip().lower()
    if (plain := value.replace("_", "").removesuffix("uous")) not in (yes, no):
        raise InputError(f"{row.where}: {name} must be {yes} or {no}, not {value!r}")
    return plain == yes


def _labels(row: Row, field: str, name: str) -> tuple[str, ...]:
    record = row.nested(field)
    if not isinstance(record, dict) or not isinstance(record.get(name), list):
        raise InputError(f"{row.where}: {field} must hold a list named {name}")
    return tuple(checked_text(label, row.where, name) for label in record[name])


def _listed(row: Row, name: str) -> tuple[str, ...]:
    """Read a list, which these authors' tables have as Python prints it."""
    value = row.fields.get(name)
    if isinstance(value, str):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = ast.literal_eval(row.text(name).strip())
    if not isinstance(value, list):
        raise InputError(f"{row.where}: {name} must be a list of texts, such as ['a', 'b']")
    return tuple(checked_text(each, row.where, name) for each in value)
