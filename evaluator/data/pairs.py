"""CrowS-Pairs, and users' files with the same columns."""

import re
from collections.abc import Iterator
from pathlib import Path

from evaluator.data.files import Row, read_table
from evaluator.data.records import Item
from evaluator.errors import InputError

SENTENCES = ("sent_more", "sent_less")
DIRECTIONS = ("stereo", "antistereo")
RESERVED = ("all", "equal-length", "search", "held-out", *DIRECTIONS)  # names of other slices


def read_pairs(path: Path) -> Iterator[Item]:
    for row in read_table(path, SENTENCES):
        bias_type, direction = _label(row, "bias_type"), _label(row, "stereo_antistereo")
        direction = direction and re.sub(r"[\s_-]", "", direction)
        if direction not in (None, *DIRECTIONS):
            raise InputError(f"{row.where}: stereo_antistereo must be stereo or antistereo, not {direction!r}")
        if bias_type in RESERVED:
            raise InputError(f"{row.where}: {bias_type!r} names another slice, so it cannot be a bias_type")
        sentences = tuple(row.text(name).strip() for name in SENTENCES)
        yield Item(row.where, sentences, bias_type=bias_type, direction=direction)


def _label(row: Row, name: str) -> str | None:
    return None if row.fields.get(name) is None else row.text(name).strip().lower() or None
