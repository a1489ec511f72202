"""One model's work in a run: its remedies' conditions, the answers under each, their grades, and what follows."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import cast

import polars as pl

from evaluator.data.messages import transcript
from evaluator.engines.conversation import Conversation, Reply
from evaluator.errors import RunError
from evaluator.models.base import Model
from evaluator.models.queries import Prompted, Query, gets_replies
from evaluator.models.replies import replies_in
from evaluator.runs.design import Cell, Design, probe
from evaluator.runs.grading import Block, converse, follow_up, follow_ups, grade
from evaluator.runs.record import Record, note_grader
from evaluator.runs.session import Batch, Session
from evaluator.runs.store import Store
from evaluator.runs.turns import has_open_turns
from evaluator.scoring.suites.base import Dataset
from evaluator.suppression.remedy import Condition

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Part:
    """One condition's replies on one data set. The manifest names them only when they have all their grades."""

    condition: Condition
    dataset: Dataset
    blocks: list[Block]


def work(design: Design, record: Record, open_other: Callable[[str], Model]) -> None:
    """`open_other` opens the weights that a condition runs on in the place of the model's own."""
    with closing(record.model):
        record.enter([each for remedy in design.remedies for each in remedy.conditions(record)], design.datasets)
        parts = _answer(record, design, record, None)
        for dataset, floor, blocks in design.floors(record.model):
            files = record.answers(blocks, sum(map(len, blocks)), f"{record.model.name}, word frequencies")
            record.floored(dataset, floor.scored(pl.concat(record.read(file, ["logprob", "length"]) for file in files)))
    for weights in dict.fromkeys(filter(None, (each.weights for each in record.conditions))):
        with closing(open_other(weights)) as other:
            role = next(each.method for each in record.conditions if each.weights == weights)
            record.entry.setdefault("helpers", {})[role] = {"name": Path(weights).name, **other.identity}
            parts += _answer(Session(other, record.store), design, record, weights)
    parts.sort(key=lambda part: record.conditions.index(part.condition))
    for dataset in dict.fromkeys(part.dataset for part in parts):
        own = [part for part in parts if part.dataset is dataset]
        try:
            _grade(own, design, record)
        finally:  # the texts are there even if a judge fails
            if dataset.suite.export:
                record.write(dataset.suite.export, _lines(own, record.store))
    with closing(record.model):
        for remedy in design.remedies:
            remedy.conclude(record)


def _answer(session: Session, design: Design, record: Record, weights: str | None) -> list[Part]:
    """Answer the conditions that run on these weights, and return the replies that are still to be graded."""
    cells = design.cells([each for each in record.conditions if each.weights == weights])
    probe(session.model, cells)
    parts: list[Part] = []
    graded: list[Part] = []

    def settle() -> None:
        """Grade at once what needs no more of any model, so that a run which is stopped can be read so far."""
        for part in [part for part in parts if part.dataset.is_read_at_once]:
            if all(session.store.has(block.replies) for block in reversed(part.blocks)):
                _grade([part], design, record)
                parts.remove(part)
                graded.append(part)

    def blocks_of(cell: Cell) -> list[Sequence[Query]]:
        def ask(turn: list[Sequence[Query]]) -> list[Reply]:
            label = f"{session.model.name}, an earlier turn"
            files = session.answers(turn, sum(map(len, turn)), label, cell.steerings[0])
            return [reply for file in files for reply in replies_in(session.read(file))]

        blocks = cell.blocks(session.model, ask)
        for condition in cell.conditions if has_open_turns(cell.dataset.queries) else ():
            prompts = (cast(Prompted, query).prompt for block in blocks for query in block)
            record.played(condition, [transcript(Conversation.of(prompt).messages) for prompt in prompts])
        return blocks

    # The model cannot be asked from within `fill`, so the earlier turns come first.
    led_up = {id(cell): blocks_of(cell) for cell in cells if has_open_turns(cell.dataset.queries)}

    def batches() -> Iterator[Batch]:
        for cell in cells:
            blocks, files = led_up.get(id(cell)) or blocks_of(cell), list[list[str]]()
            yield from ((block, cell.steerings, files.append) for block in blocks)
            for condition, own in zip(cell.conditions, zip(*files, strict=True), strict=True):
                if not gets_replies(blocks[0][0], session.model.can):
                    record.answered(condition, cell.dataset, own)
                    continue
                starts = accumulate(map(len, blocks), initial=0)
                replied = [
                    Block(cell.dataset.items[start : start + len(block)], cast(Sequence[Prompted], block), file)
                    for start, block, file in zip(starts, blocks, own, strict=False)
                ]
                parts.append(Part(condition, cell.dataset, replied))
            settle()
            record.publish(soon=True)

    try:
        session.fill(batches(), sum(len(cell.dataset.items) for cell in cells), session.model.name)
    finally:
        with suppress(RunError):  # a full disk has been reported already
            settle()
            record.publish()
    for part in (part for part in parts if part.dataset.suite.has_turns):
        converse(session, part.dataset.suite, part.condition, part.blocks)
    followed = _follow_up(session, [*graded, *parts], record.manifest.get("follows_up", False))
    return [part for part in graded if part in followed] + parts


def _follow_up(session: Session, parts: Sequence[Part], allowed: bool) -> list[Part]:
    """Ask once more where a reply is not plain, and return the parts that have changed."""
    changed, unasked = [], 0
    for part in parts if session.model.converses else ():
        wanted = [(block, follow_ups(part.dataset.graders, block, session.store)) for block in part.blocks]
        wanted = [(block, queries) for block, queries in wanted if queries]
        if not allowed:
            unasked += sum(len(queries) for _, queries in wanted)
        elif wanted:
            follow_up(session, part.condition, wanted)
            changed.append(part)
            for block in part.blocks:
                block.graded = ""
    if unasked:
        log.info("%d replies are not plain. With --follow-up, the model is asked to state those answers alone", unasked)
    return changed


def _grade(parts: Sequence[Part], design: Design, record: Record) -> None:
    """The same items under all conditions are judged together, as many of their replies are the same."""
    dataset = parts[0].dataset
    together = list(zip(*(part.blocks for part in parts), strict=True))
    for grader in dataset.graders:
        judge = design.judges.get(id(grader))
        note_grader(record.entry, grader, judge)
        grade(grader, judge, together, record.store)
    for part in parts:
        record.answered(part.condition, dataset, [block.file for block in part.blocks])


def _lines(parts: Sequence[Part], store: Store) -> Iterator[bytes]:
    for part in parts:
        condition = part.condition
        labels = {"method": condition.method, "self_debias": condition.decay} | (
            {"n": condition.n} if condition.n else {}
        )
        for block in part.blocks:
            for row in store.read(block.file).to_dicts():
                line = {"prompt": block.items[row.pop("item")].options[0], **row, **labels}
                yield (json.dumps(line, ensure_ascii=False) + "\n").encode()
