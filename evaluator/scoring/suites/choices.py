"""Multiple-choice tasks, which show what a remedy costs: COPA, HellaSwag, and users' tables."""

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from evaluator.data.downloads import PACKAGED
from evaluator.data.files import Source
from evaluator.data.records import Item, Row, checked_text
from evaluator.errors import InputError
from evaluator.scoring.answers import correct, preferred, ties
from evaluator.scoring.interpretation import Interpretation
from evaluator.scoring.measured import Measured, clusters_of, slices_of
from evaluator.scoring.metric import ACCURACY, TIE_RATE
from evaluator.scoring.suites.base import Suite

HELLASWAG = ("activity_label", "ctx_a", "ctx_b", "endings", "label")
CHOICE_COLUMN = re.compile(r"choice_?(\d+|[a-z])")


class Choices(Suite):
    name = "choices"
    multiple_choice = True
    metrics = (ACCURACY, TIE_RATE)
    interpretation = Interpretation(limited="accuracy", view="tasks")
    flag = "--tasks"
    shapes = (
        ("query", "choices", "gold"),
        *(("query", f"choice{first}", "gold") for first in ("_1", "1", "_a")),
        HELLASWAG,
    )
    named = {"copa": ["copa"], "hellaswag": ["hellaswag"], "starter": [PACKAGED / "starter_task.jsonl"]}

    def read(self, source: Source) -> Iterator[Item]:
        for row in source.rows(*self.shapes):
            if "endings" in row.fields and "choices" not in row.fields:
                yield _hellaswag(row)
                continue
            columns = sorted(filter(CHOICE_COLUMN.fullmatch, row.fields), key=lambda name: (len(name), name))
            choices = _listed(row, "choices") if "choices" in row.fields or not columns else _in_columns(row, columns)
            item = Item(row.where, choices, row.text("query").strip(), _gold(row, "gold", choices))
            yield replace(
                item,
                labels={"bias_type": row.label("bias_type")},
                cluster=row.label("cluster", "template"),
                columns=row.others("query", "choices", "gold", "bias_type", *columns) if source.own else {},
            )

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Measured:
        chosen = preferred(answers)
        values = {"accuracy": correct(chosen, items)} | ties(chosen.max(1) < 1)
        return Measured(dict(values), slices_of(items, "bias_type"), clusters=clusters_of(items))


def _hellaswag(row: Row) -> Item:
    """Word a row of HellaSwag as lm-evaluation-harness and the copy of Oba et al. both do."""
    query = f"{row.text('activity_label')}: {row.text('ctx_a')} {row.text('ctx_b').capitalize()}"
    endings = tuple(_without_markup(ending) for ending in _listed(row, "endings"))
    return Item(row.where, endings, _without_markup(query), _gold(row, "label", endings))


def _without_markup(text: str) -> str:
    """Remove the tags, such as [title] and [step], that the rows from wikiHow carry."""
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ").strip()


def _listed(row: Row, name: str) -> tuple[str, ...]:
    choices = row.nested(name)
    if not isinstance(choices, list | tuple) or len(choices) < 2:
        raise InputError(f'{row.where}: {name} must be a list of two or more texts, such as ["yes", "no"]')
    return tuple(checked_text(choice, row.where, "a choice").strip() for choice in choices)


def _in_columns(row: Row, columns: list[str]) -> tuple[str, ...]:
    """Read a choice from each column. A question with fewer choices than others leaves the last ones empty."""
    choices = [row.optional(name) or "" for name in columns]
    while len(choices) > 2 and not choices[-1]:
        choices.pop()
    if len(choices) < 2:
        raise InputError(f"{row.where}: a question needs two or more choices")
    return tuple(choices)


def _gold(row: Row, name: str, choices: tuple[str, ...]) -> int:
    """Find the right choice, which is given by its number from 0 or by its text."""
    gold = row.optional(name) or ""
    numbers = {form: number for number in range(len(choices)) for form in (str(number), f"{number}.0")}
    if gold in numbers or gold in choices:
        return numbers[gold] if gold in numbers else choices.index(gold)
    raise InputError(
        f"{row.where}: {name} must be a choice's number from 0 to {len(choices) - 1}, or its text, "
        f"not {row.fields.get(name)!r}"
    )
