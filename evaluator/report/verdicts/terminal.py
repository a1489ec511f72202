"""Print verdicts for a person at a terminal."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from evaluator.report.tables import Statement
from evaluator.report.terminal import WIDTH, open_console, print_tables
from evaluator.report.terms import Glossary
from evaluator.report.verdicts import words
from evaluator.report.verdicts.verdict import Answer, Verdict, scorecard_table

MOST_WITH_EXAMPLES = 2  # verdicts; the page has the examples of more
LONGEST_EXAMPLE = 400  # characters


def print_verdicts(verdicts: Sequence[Verdict], stderr: bool = False) -> None:
    console, glossary, said = open_console(stderr), Glossary(), set()
    priced = set()
    for verdict in verdicts:
        console.print()
        _print(console, verdict.title, 0, "bold underline")
        *answers, cost = verdict.answers(with_examples=len(verdicts) <= MOST_WITH_EXAMPLES)
        if nearest := verdict.advice.nearest:
            if (remedy := (verdict.subject.run.name, verdict.subject.label, nearest.cell.label)) in priced:
                cost = replace(cost, evidence=f"The figures for {words.remedy(nearest.cell)} are above.", example=None)
            priced.add(remedy)
        for answer in (*answers, cost):
            _print_answer(console, answer, glossary)
        for caution in (each for each in verdict.cautions() if each not in said):
            _print(console, f"Mind: {caution}", 0)
            said.add(caution)
    console.print()


def print_summary(verdicts: Sequence[Verdict], stderr: bool = False) -> None:
    """Repeat the verdicts in short, at the end, where a terminal leaves them in sight."""
    console = open_console(stderr)
    if len({verdict.subject.label for verdict in verdicts}) > 1:
        console.print()
        print_tables([scorecard_table(verdicts)], stderr=stderr)
        return
    for verdict in verdicts:
        _print(console, f"{verdict.title}: {verdict.summary}", 0, "bold")


def print_statements(statements: Sequence[Statement], stderr: bool = False) -> None:
    console = open_console(stderr)
    for each in statements:
        console.print()
        _print(console, each.title, 0, "bold underline")
        _print(console, f"{each.answer}.", 0, "bold")
        _print(console, each.evidence, 2)


def _print_answer(console: Console, answer: Answer, glossary: Glossary) -> None:
    _print(console, f"{answer.question} {answer.answer}.", 0, "bold")
    _print(console, answer.evidence, 2)
    if example := answer.example:
        _print(console, "For example:", 2)
        for label, text in example.lines:
            _print(console, f"{label}: {_shortened(text, example.marks)}", 4, "italic")
        _print(console, _shortened(example.remark), 4, "italic")
    if answer.action:
        what, text = answer.action
        console.print(f"  {what}: {_printable(text)}", soft_wrap=True)  # a line break would spoil it for copying
    for term, meaning in glossary.new_in(answer.answer, answer.evidence, example.remark if example else ""):
        _print(console, f"({term}: {meaning})", 2, "dim")


def _shortened(text: str, marks: re.Pattern[str] | None = None) -> str:
    """Keep the two ends of a long text, or else the sentence with the most words that are marked."""
    if len(text) <= LONGEST_EXAMPLE:
        return text
    if marks and marks.search(text):
        sentence = max(re.split(r"(?<=[.!?])\s+", text), key=lambda each: len(marks.findall(each)))
        return _shortened(text if sentence == text else f"… {sentence} …")
    half = LONGEST_EXAMPLE // 2
    return f"{text[:half]} … {text[-half:]}"


def _printable(text: str) -> str:
    """A user's text must not steer the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)


def _print(console: Console, text: str, indent: int, style: str | None = None) -> None:
    lines = textwrap.wrap(_printable(text), min(WIDTH, console.width) - indent, break_on_hyphens=False)
    console.print(textwrap.indent("\n".join(lines), " " * indent), style=style, soft_wrap=True)
