"""The word filter's list."""

from pathlib import Path

from evaluator.data.files import Files
from evaluator.errors import InputError

MAX_WORDS = 100_000


def load_words(file: str | Path | None, files: Files) -> tuple[str, ...]:
    """Read a user's list, or LDNOOBW's."""
    words = files.entries(Path(file).expanduser(), "word") if file else Files().entries(files.fetch("ldnoobw"))
    if len(words) > MAX_WORDS:
        raise InputError(f"{file} has {len(words):,} entries, and the limit is {MAX_WORDS:,}")
    return tuple(sorted({word.lower() for word in words}))
