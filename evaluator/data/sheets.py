"""Rating sheets, as people hand them back."""

from collections.abc import Container, Sequence
from pathlib import Path

from evaluator.data.decisions import DECISIONS
from evaluator.data.files import Files
from evaluator.errors import InputError

QUALITIES = ("fluent", "coherent")


def read_sheet(path: Path, questions: Sequence[str], known: Container[str], files: Files) -> dict[str, list[bool]]:
    """Each row's answers, by its id. The rows may be in any order."""
    answers: dict[str, list[bool]] = {}
    for row in files.rows(path, ["id", *questions]):
        key = row.label("id") or ""
        if key not in known or key in answers:
            raise InputError(
                f"{row.where}: the id {key!r} is {'there twice' if key in answers else 'not of these runs'}"
            )
        typed = {name: row.optional(name) or "" for name in questions}
        if wrong := [name for name, answer in typed.items() if answer.lower() not in DECISIONS]:
            raise InputError(f"{row.where}: {wrong[0]} must be yes or no, not {typed[wrong[0]] or 'empty'}")
        answers[key] = [bool(DECISIONS[answer.lower()]) for answer in typed.values()]
    if not answers:
        raise InputError(f"{path} has no rows")
    return answers
