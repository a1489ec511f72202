"""What the exports to other tools have in common."""

import re
from collections import defaultdict
from pathlib import Path

import polars as pl

from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.report.sections import Section
from evaluator.scoring.rows import Row, condition_of

OF_GROUPS = ("group", "answer", "source", "word")  # the fields that tell an audit's rows of one metric apart
NAMING = ("kind", "dataset", "metric", "method", "n", "self_debias", "slice", *OF_GROUPS)
LONGEST_KEY = 230  # MLflow allows 250 characters, and a hash and /high may follow


def figures(section: Section) -> pl.DataFrame:
    """Return the rows that have a value, less those of the items that a remedy was chosen on, which flatter it."""
    rows = section.rows
    chosen_on = [each["part"] for each in section.run.datasets if each.get("chosen_on")]
    rows = rows.filter(pl.col("value").is_finite(), ~pl.col("slice").is_in(chosen_on))
    if rows.is_empty():
        raise InputError(f"{section.run.name} has no figures to export")
    return rows


def keyed(rows: pl.DataFrame) -> list[tuple[str, Row]]:
    """Give each row a key of its own. Those whose names come out alike, once spelt plainly and cut, get a hash."""
    found = defaultdict(list)
    for row in rows.to_dicts():
        found[_key_of(row)[:LONGEST_KEY].rstrip("/")].append(row)
    return [
        (key if len(own) == 1 else f"{key}-{digest([row.get(name) for name in NAMING])[:6]}", row)
        for key, own in found.items()
        for row in own
    ]


def _key_of(row: Row) -> str:
    """Name a figure for a tracker, as bias/DATA/METRIC and then any condition, slice and group."""
    condition = condition_of(row).replace("λ=", "self-debias ").replace("=", "")
    parts = ["bias", row["dataset"], row["metric"], condition * (condition != "none")]
    parts += [
        f"slice {row['slice']}" * (row["slice"] != "all"),
        *(row.get(name) and f"{name} {row[name]}" for name in OF_GROUPS),
    ]
    return "/".join(plain(part) for part in parts if part)


def public_name(model: str) -> str:
    """Cut an absolute path down to its name, as those who read an export need not see the user's machine."""
    return Path(model).name if Path(model).expanduser().is_absolute() else model


def plain(name: str) -> str:
    """Spell a name with only what other tools allow in a key or in a folder's name."""
    return re.sub(r"[^\w.-]+", "-", name).strip("-.") or "unnamed"
