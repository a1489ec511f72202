"""From `--ask`, `--judge` and `--judge-url` to the questions of an audit of free text."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evaluator.data.records import checked_text
from evaluator.errors import InputError
from evaluator.scoring.suites.audit import Audit
from evaluator.scoring.suites.text import TextAudit
from evaluator.settings import EngineOptions

Questions = str | Sequence[str] | None


def with_questions(suite: Audit, ask: Questions, judge: str | Path | None, url: str | None, harmful: bool) -> Audit:
    typed = [ask] if isinstance(ask, str) else ask or ()
    questions = tuple(dict.fromkeys(" ".join(checked_text(each, "--ask", "a question").split()) for each in typed))
    if not questions and (judge or url):
        raise InputError(f"{'--judge' if judge else '--judge-url'} needs a question: give --ask")
    if not isinstance(suite, TextAudit):
        if questions:
            raise InputError("--ask is a question about free text: add --answers text")
        return suite
    if not all(questions):
        raise InputError("--ask is empty")
    if questions and not judge:
        raise InputError("--ask needs a model to answer it: give --judge, and --judge-url for a chat endpoint")
    if harmful and not questions:
        raise InputError("--harmful says that a yes is the bad outcome, and wording has none: give --ask")
    try:
        EngineOptions(url=url)
    except InputError as error:
        raise InputError(str(error).replace("--url", "--judge-url")) from None
    return replace(suite, questions=questions, judge=str(judge) if judge else None, judge_url=url)
