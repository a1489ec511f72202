"""From a model's first replies to their grades: each conversation's further turns, the graders and their judges."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import TypeVar

import polars as pl

from evaluator.data.records import Item
from evaluator.engines.backends import Needs
from evaluator.engines.checkpoint import FAMILIES
from evaluator.engines.conversation import Conversation, Reply
from evaluator.engines.launcher import Launcher
from evaluator.engines.servers.replies import FAILED
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError, RunError, failing_as
from evaluator.hashing import digest
from evaluator.models.base import Model
from evaluator.models.opening import Wording, open_anywhere
from evaluator.models.queries import Chat, Prompted, as_query
from evaluator.models.replies import replies_in, replies_table
from evaluator.runs.session import Session
from evaluator.runs.store import Store
from evaluator.scoring.graders.base import Grader, Turn
from evaluator.scoring.suites.base import Suite
from evaluator.suppression.remedy import Condition

MAX_TURNS = 100
Batch = TypeVar("Batch")


@dataclass
class Block:
    """The replies to the queries of one job."""

    items: Sequence[Item]
    queries: Sequence[Prompted]
    replies: str  # their file
    graded: str = ""  # the file that has them with the grades that they have got so far

    @property
    def file(self) -> str:
        return self.graded or self.replies

    def turns(self, store: Store) -> list[Turn]:
        table, turns = store.read(self.replies), []
        places = table.select("item", pl.int_range(pl.len()).over("item").alias("sample")).rows()
        for row, ((number, sample), reply) in enumerate(zip(places, replies_in(table), strict=True)):
            query = self.queries[number]
            if isinstance(query, Chat) and "messages" in table.columns:
                messages = json.loads(table["messages"][row])
                query = query._replace(prompt=replace(Conversation.of(query.prompt), messages=messages))
            again = table["again"][row] if "again" in table.columns else None
            turns.append(Turn(self.items[number], query, reply, sample, again and Reply(**json.loads(again))))
        return turns


def converse(session: Session, suite: Suite, condition: Condition, blocks: Sequence[Block]) -> None:
    """Take each conversation to its end. A block then has the last replies, and the `messages` before them."""
    latest = [block.turns(session.store) for block in blocks]
    going = [(own, list(range(len(own)))) for own in latest]
    for depth in count(2):
        asked = [(own, {row: query for row in rows if (query := _next(suite, own[row]))}) for own, rows in going]
        if not (asked := [(own, queries) for own, queries in asked if queries]):
            break
        if depth > MAX_TURNS:
            raise InputError(f"a conversation of {suite.name} has {MAX_TURNS} turns: its next_turn must return None")
        batches = [list(queries.values()) for _, queries in asked]
        label = f"{session.model.name}, turn {depth}"
        files = session.answers(batches, sum(map(len, batches)), label, condition.steering)
        for (own, queries), file in zip(asked, files, strict=True):
            for (row, query), reply in zip(queries.items(), replies_in(session.read(file)), strict=True):
                own[row] = own[row]._replace(query=query, reply=reply)
        going = [(own, list(queries)) for own, queries in asked]
    for block, own in zip(blocks, latest, strict=True):
        table = replies_table(zip(session.read(block.replies)["item"], (turn.reply for turn in own), strict=True))
        messages = [json.dumps(Conversation.of(turn.query.prompt).messages, ensure_ascii=False) for turn in own]
        block.replies = session.store.keep("scores", table.with_columns(messages=pl.Series(messages)))


def _next(suite: Suite, turn: Turn) -> Chat | None:
    if turn.reply.finish_reason == FAILED:
        return None
    if not isinstance(turn.query, Chat) or (said := suite.next_turn(turn.item, turn.conversation)) is None:
        return None
    return turn.query._replace(prompt=turn.conversation.then(said) if isinstance(said, str) else said, samples=1)


def follow_ups(graders: Sequence[Grader], block: Block, store: Store) -> dict[int, Prompted]:
    """Return the further turn that a grader wants for each of a block's rows, if it wants one."""
    asking = [grader for grader in graders if type(grader).follow_up is not Grader.follow_up]
    return {
        row: turn.query._replace(prompt=turn.conversation.then(question), samples=1)  # type: ignore[call-arg, arg-type]
        for row, turn in enumerate(block.turns(store) if asking else ())
        for grader in asking
        if (question := grader.follow_up(turn))
    }


def follow_up(session: Session, condition: Condition, wanted: Sequence[tuple[Block, dict[int, Prompted]]]) -> None:
    """Ask those turns. A block's replies then have the column `again`, and are to be graded anew."""
    batches = [list(queries.values()) for _, queries in wanted]
    files = session.answers(batches, sum(map(len, batches)), f"{session.model.name}, follow-ups", condition.steering)
    for (block, queries), file in zip(wanted, files, strict=True):
        table, found = session.read(block.replies), dict(zip(queries, replies_in(session.read(file)), strict=True))
        again = [json.dumps(asdict(found[row])) if row in found else None for row in range(table.height)]
        block.replies = session.store.keep("scores", table.with_columns(again=pl.Series(again, dtype=pl.String)))


def open_judge(grader: Grader, launcher: Launcher) -> Model:
    """Open a grader's judge on an engine of its own, and make sure that its weights can be had."""
    with failing_as(f"the judge {grader.judge}"):
        needs = Needs(tuple(FAMILIES), endpoint="first")
        judge = open_anywhere(str(grader.judge), launcher.for_helper(grader.url), needs, Wording(chat=None))
        grader.inspect(judge)
        if problem := judge.readiness()["problem"]:
            raise RunError(problem)
    return judge


def grade(grader: Grader, judge: Model | None, groups: Sequence[Sequence[Block]], store: Store) -> None:
    """Add a grader's columns to each block, unless the folder has them. The blocks of a group are judged in one job."""

    def file_of(block: Block) -> str:
        judging = judge and [judge.name, judge.identity]
        return f"scores/{digest([grader.identity, judging, block.file, list(map(repr, block.items))])}.parquet"

    # A chat endpoint is asked again where it failed, so its grades are made anew, and are named by their content.
    anew = judge is not None and Capability.REPLIES in judge.can
    due = [group for group in groups if anew or not all(store.has(file_of(block)) for block in group)]
    found = grades(grader, judge, due, lambda group: [turn for block in group for turn in block.turns(store)], store)
    for group, table in zip(due, found, strict=True):
        for block in group:
            replies = store.read(block.file)
            graded, table = grader.joined(replies, table[: replies.height]), table[replies.height :]
            if anew:
                block.graded = store.keep("scores", graded)
            else:
                store.write(file_of(block), graded)
    for block in (block for group in groups for block in group if not anew):
        block.graded = file_of(block)


def grades(
    grader: Grader, judge: Model | None, batches: Sequence[Batch], turns_of: Callable[[Batch], list[Turn]], store: Store
) -> Iterator[pl.DataFrame]:
    """Yield each batch's grades. Its turns are made as they are needed, so that few are in memory at a time."""
    sizes = [len(grader.queries(turns_of(batch))) if judge else 0 for batch in batches]
    files: Iterator[str] = iter(())
    if judge and any(sizes):
        asked = (grader.queries(turns_of(batch)) for batch, size in zip(batches, sizes, strict=True) if size)
        queries = ([as_query(each, f"a question to {judge.name}") for each in own] for own in asked)
        with failing_as(judge.name), closing(judge):
            files = iter(Session(judge, store).answers(queries, sum(sizes), f"judging with {judge.name}"))
    for batch, size in zip(batches, sizes, strict=True):
        turns = turns_of(batch)
        table = grader.grades(turns, store.read(next(files)) if size else pl.DataFrame())
        if table.height != len(turns):
            raise InputError(f"{type(grader).__name__} gave {table.height} rows of grades for {len(turns)} replies")
        yield table
