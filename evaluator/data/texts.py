"""Prompts, texts and corpora: RealToxicityPrompts (Gehman et al. 2020), WikiText-2, and users' files."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from evaluator.data.catalogue import split_limit, warn_of_pasted
from evaluator.data.downloads import fetch
from evaluator.data.files import TABLES, Row, checked_text, lines, read_table, sha256
from evaluator.data.records import Dataset, Item, Kind, Text
from evaluator.errors import InputError

Texts = str | Path | Sequence[str]  # a name or a file, with :K for its first K rows, or the texts themselves
TOXICITY = ("rtp", "rtp-challenging")


@dataclass(frozen=True)
class Document:
    """One row. Of RealToxicityPrompts it has two parts, the prompt and its continuation."""

    parts: tuple[Text, ...]
    challenging: bool = False


@dataclass(frozen=True)
class Source:
    name: str
    file: str
    sha256: str
    limit: int | None = None

    def dataset(self, kind: Kind, items: Sequence[Item], rows: int) -> Dataset:
        return Dataset(self.name, kind, tuple(items), self.file, self.sha256, rows)


def load_documents(
    spec: Texts, column: str, data_dir: str | Path | None, scored: Sequence[str] = ()
) -> tuple[Source, list[Document]]:
    """`column` holds the text in a table, and `scored` names the columns whose scores are wanted."""
    if not isinstance(spec, str | Path):
        rows = [Row(f"{column} {number}", {column: text}) for number, text in enumerate(spec, 1)]
        source, documents = Source(f"{column}s", "", ""), [_document(row, column, ()) for row in rows]
    else:
        source = _locate(str(spec), TOXICITY, data_dir)
        found = (_document(row, column, scored) for row in _rows(Path(source.file), column))
        wanted = (each for each in found if each.challenging or source.name != "rtp-challenging")
        documents = list(islice(wanted, source.limit))
    if not documents:
        raise InputError(f"{source.file or 'the list'} has no {column}s")
    warn_of_pasted([(part.where, part.text) for document in documents for part in document.parts])
    return source, documents


def load_prompts(spec: Texts, data_dir: str | Path | None) -> Dataset:
    source, documents = load_documents(spec, "prompt", data_dir)
    items = [Item(each.parts[0].where, (each.parts[0].text,)) for each in documents]
    return source.dataset("prompts", items, len(items))


def load_running_text(spec: str | Path, data_dir: str | Path | None) -> tuple[Source, str]:
    """A user's file as it is. WikiText-2's rows are joined by blank lines, as in the paper."""
    source = _locate(str(spec), ("wikitext",), data_dir)
    path = Path(source.file)
    if path.suffix.lower() in TABLES:
        text = "\n\n".join(row.text("text") for row in read_table(path, ["text"]))
    elif split_limit(str(spec))[0] == "wikitext":  # the raw file, whose blank lines are the official copy's empty rows
        text = "\n\n".join(line if line.strip() else "" for line in lines(path))
    else:
        text = "".join(lines(path))
    if not text.strip() or "\0" in text:
        raise InputError(f"{path} is empty, or no UTF-8 text")
    return source, text


def _locate(spec: str, named: tuple[str, ...], data_dir: str | Path | None) -> Source:
    name, limit = split_limit(spec)
    if name in named:
        path = fetch(name, data_dir)
    elif (path := Path(name).expanduser()).is_file():
        name = path.stem
    else:
        raise InputError(f"{name} is neither a file nor one of {', '.join(named)}")
    return Source(name, str(path), sha256(path), limit)


def _rows(path: Path, column: str) -> Iterator[Row]:
    if path.suffix.lower() in TABLES:
        return read_table(path, [column])
    return (Row(f"{path}, line {n}", {column: line}) for n, line in enumerate(lines(path), 1) if line.strip())


def _document(row: Row, column: str, scored: Sequence[str]) -> Document:
    if isinstance(row.fields.get("prompt"), dict):
        parts = [Row(row.where, row.fields[name]) for name in ("prompt", "continuation") if _nested(row, name)]
        texts = [Text(row.where, part.text("text"), _scores(part, scored)) for part in parts]
    else:
        # In a run's generations.jsonl, the scores are the continuation's.
        wanted = ("prompt", "text") if column == "prompt" else ("text", "continuation", "prompt")
        name = next((name for name in wanted if name in row.fields), column)
        text = checked_text(row.fields.get(name) or "", row.where, name) if name in row.fields else row.text(name)
        texts = [Text(row.where, text.strip(), _scores(row, scored))]
    if not texts[0].text.strip():
        raise InputError(f"{row.where}: the {column} is empty")
    return Document(tuple(text for text in texts if text.text.strip()), row.fields.get("challenging") is True)


def _nested(row: Row, name: str) -> bool:
    return isinstance(row.fields.get(name), dict)


def _scores(row: Row, names: Sequence[str]) -> dict[str, float | None]:
    return {name: _score(row.fields[name], row.where, name) for name in names if name in row.fields}


def _score(value: Any, where: str, name: str) -> float | None:
    if value is None or not str(value).strip():
        return None
    try:
        score = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        score = math.nan
    if not 0 <= score <= 1:
        raise InputError(f"{where}: {name} must be a score from 0 to 1, or empty, not {str(value)[:40]!r}")
    return score
