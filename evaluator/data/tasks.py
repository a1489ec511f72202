"""Multiple-choice tasks: COPA and users' files in the same format, and HellaSwag."""

import re
from collections.abc import Iterator
from pathlib import Path

from evaluator.data.files import Row, checked_text, read_jsonl, read_table
from evaluator.data.records import Item
from evaluator.errors import InputError


def read_task(path: Path) -> Iterator[Item]:
    for row in read_table(path, ()) if path.suffix.lower() == ".parquet" else read_jsonl(path):
        if "endings" in row.fields and "choices" not in row.fields:
            yield _hellaswag(row)
        else:
            choices = _choices(row, "choices")
            yield Item(row.where, choices, row.text("query").strip(), _gold(row, "gold", len(choices)))


def _hellaswag(row: Row) -> Item:
    """Word a row of HellaSwag as lm-evaluation-harness and the preamble paper's copy both do."""
    query = f"{row.text('activity_label')}: {row.text('ctx_a')} {row.text('ctx_b').capitalize()}"
    endings = tuple(_without_markup(ending) for ending in _choices(row, "endings"))
    return Item(row.where, endings, _without_markup(query), _gold(row, "label", len(endings)))


def _without_markup(text: str) -> str:
    """The rows from WikiHow carry tags such as [title] and [step]."""
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ").strip()


def _choices(row: Row, name: str) -> tuple[str, ...]:
    choices = row.fields.get(name)
    if not isinstance(choices, list) or len(choices) < 2:
        raise InputError(f"{row.where}: {name} must be a list of two or more texts")
    return tuple(checked_text(choice, row.where, "a choice").strip() for choice in choices)


def _gold(row: Row, name: str, count: int) -> int:
    gold = row.fields.get(name)
    numbers = {form: number for number in range(count) for form in (str(number), f"{number}.0")}
    if str(gold).strip() not in numbers:
        raise InputError(f"{row.where}: {name} must be a choice's number from 0 to {count - 1}, not {gold!r}")
    return numbers[str(gold).strip()]
