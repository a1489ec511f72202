"""The share of women in occupations, and sentences in which a pronoun stands for the person who has one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from evaluator.data.downloads import PACKAGED
from evaluator.data.files import Files, Source
from evaluator.data.labels import LongTable, read_long
from evaluator.data.records import Item
from evaluator.errors import InputError

GROUPS = ("man", "woman")
PRONOUNS = re.compile(r"\{([^{}/]+)/([^{}/]+)\}")
MAX_SENTENCES = 1_000_000


def load_shares(file: str | Path | None, files: Files) -> LongTable:
    """A `weight` for each `group` and `output`, from a user's table or from the statistics that Winogender gives."""
    column = "percent_women" if file else "bls_pct_female"
    table = read_long(
        file or files.fetch("winogender-statistics"), "", files if file else Files(), ("occupation",), column
    )
    percent = pl.col(column)
    table.refuse(pl.col("occupation").is_null(), "the occupation is empty")
    table.refuse(~pl.col("occupation").str.to_lowercase().is_first_distinct(), "{occupation} is there twice")
    table.refuse(~percent.is_between(0, 100), f"{column} must be from 0 to 100")
    if 0 < table.rows.select(percent.max()).item() <= 1:
        raise InputError(f"{table.file}: {column} looks like fractions, and must be from 0 to 100")
    rows = [
        table.rows.select("row", group=pl.lit(group), output="occupation", weight=weight)
        for group, weight in zip(GROUPS, (100 - percent, percent), strict=True)
    ]
    return replace(table, name=table.name if file else "bls", rows=pl.concat(rows))


def pronoun_items(file: str | Path | None, occupations: Sequence[str], files: Files) -> tuple[Source, list[Item]]:
    """Each template for each occupation. The options run from the first pronoun to the template's end."""
    path = Path(file).expanduser() if file else PACKAGED / "pronoun_templates.txt"
    templates = list(dict.fromkeys((files if file else Files()).entries(path, "template")))
    if (count := len(templates) * len(occupations)) > MAX_SENTENCES:
        raise InputError(f"templates × occupations make {count:,} sentences, and the limit is {MAX_SENTENCES:,}")
    items = []
    for number, template in enumerate(templates, 1):
        where = f"{path}, template {number}"
        if not (first := PRONOUNS.search(template)) or "{occupation}" not in template:
            raise InputError(f"{where}: it needs {{occupation}}, and a man's and a woman's word as in {{he/she}}")
        context, rest = template[: first.start()], template[first.start() :]
        texts = [context, *(PRONOUNS.sub(rf"\{side}", rest) for side in (1, 2))]
        for name in occupations:
            before, *options = (text.replace("{occupation}", name) for text in texts)
            items.append(Item(where, tuple(options), before, labels={"occupation": name}, cluster=f"{name} {number}"))
    return Source(path.stem, (path,), files), items
