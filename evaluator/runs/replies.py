"""Grade replies in free text that were written elsewhere, and store them as a run like any other."""

import polars as pl

from evaluator.data.files import Files, Table
from evaluator.data.records import Item, column_key
from evaluator.data.replies import GRADE, read_replies
from evaluator.engines.conversation import Reply, split_thought
from evaluator.engines.launcher import Launcher
from evaluator.models.queries import Chat
from evaluator.runs.decisions import store_table, whole_file
from evaluator.runs.grading import grades, open_judge
from evaluator.runs.manifest import ModelEntry
from evaluator.runs.record import note_grader
from evaluator.runs.runner import Folder, rows_of
from evaluator.runs.settings import Settings
from evaluator.runs.store import Store
from evaluator.scoring.graders.base import Turn
from evaluator.scoring.suites.text import TextAudit
from evaluator.settings import EngineOptions

BLOCK = 256  # replies in one job of a judge


def store_replies(
    command: str, asked: Settings, replies: Table, files: Files, suite: TextAudit, engine: EngineOptions, out: Folder
) -> pl.DataFrame:
    """`engine` has the settings that a judge shares."""
    source = whole_file(replies, files)
    table = read_replies(source, (by := asked["by"]) and column_key(by), suite.questions)
    files.require_columns_found()
    suites = suite.by_question(table["group"].unique().to_list())
    with Launcher(engine) as launcher:
        judges = {question: open_judge(suites[question].graders[0], launcher) for question in suite.questions}

        def graded(question: str, part: pl.DataFrame, store: Store, entry: ModelEntry) -> pl.DataFrame:
            (grader,), judge = suites[question].graders, judges.get(question)
            note_grader(entry, grader, judge)
            found = pl.concat(grades(grader, judge, list(part.iter_slices(BLOCK)), _turns, store), how="diagonal")
            own = part.select("item", "reply", asked="prompt", finish_reason=pl.lit(None, pl.String))
            people = {"grade": part[GRADE + question]} if GRADE + question in part.columns else {}
            return grader.joined(own, found).with_columns(**people)

        store = store_table(command, asked, source, table, None, out, suites, graded)
    return rows_of(store)


def _turns(part: pl.DataFrame) -> list[Turn]:
    turns = []
    for case, group, prompt, reply, names, slots in part.select(
        "case", "group", "prompt", "reply", "names", "slots"
    ).rows():
        item = Item(f"the case {case} for {names or group}", (prompt or "",), labels={"names": names, "slots": slots})
        turns.append(Turn(item, Chat(item.where, item.options[0]), Reply(split_thought(reply or "")[0])))
    return turns
