"""Prompts, texts and corpora: RealToxicityPrompts (Gehman et al. 2020), WikiText-2, and users' files."""

import logging
import math
import unicodedata
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from evaluator.data.files import Files, Source, locate
from evaluator.data.formats import TABLES
from evaluator.data.records import Item, Row, Text, checked_text, some_of
from evaluator.errors import InputError

log = logging.getLogger(__name__)

Texts = Any  # a name or a file, with :K for its first K rows, or the texts themselves as a list or a table
TOXICITY = {"rtp": ["rtp"], "rtp-challenging": ["rtp-challenging"]}
# In a run's generations.jsonl, the scores are the continuation's.
COLUMNS = {"prompt": ("prompt", "text"), "text": ("text", "continuation", "prompt")}


@dataclass(frozen=True)
class Document:
    """One row. Of RealToxicityPrompts it has two parts, the prompt and its continuation."""

    parts: tuple[Text, ...]
    challenging: bool = False
    columns: dict[str, Any] = field(default_factory=dict)


def load_documents(spec: Texts, column: str, files: Files, scored: Sequence[str] = ()) -> tuple[Source, list[Document]]:
    """Read prompts or texts, as `column` says. `scored` names the columns whose scores are wanted."""
    source = locate(spec, TOXICITY, files, f"{column}s")
    found = (_document(row, column, scored, source.own) for row in _rows(source, column))
    wanted = (each for each in found if each.challenging or source.own or source.name != "rtp-challenging")
    if not (documents := list(islice(wanted, source.limit))):
        raise InputError(f"{source.label} has no {column}s")
    warn_of_lookalikes([(part.where, part.text) for document in documents for part in document.parts])
    return source, documents


def load_running_text(spec: str | Path, files: Files) -> tuple[Source, str]:
    """Read a user's file as it is. WikiText-2's rows are joined by blank lines, as in Schick et al."""
    source = locate(str(spec), {"wikitext": ["wikitext"]}, files, "text")
    (path,) = source.paths
    if path.suffix.lower() in TABLES:
        text = "\n\n".join(row.text("text") for row in source.rows(["text"]))
    elif source.own:
        text = "".join(files.lines(path))
    else:  # the raw file, whose blank lines are the official copy's empty rows
        text = "\n\n".join(line if line.strip() else "" for line in source.files.lines(path))
    if not text.strip() or "\0" in text:
        raise InputError(f"{path} is empty, or no UTF-8 text: see --encoding")
    return source, text


def load_training_text(spec: Texts, files: Files) -> tuple[Source, list[str]]:
    """Read ordinary text about people. By default it is the passages of GAP (Webster et al. 2018)."""
    source = locate(spec, {"gap": ["gap"]}, files, "text")
    texts = [row.optional(*COLUMNS["text"]) for row in _rows(source, "text")]
    return source, [text for text in texts if text][: source.limit]


def load_corpus(spec: Texts, files: Files, prompts: Container[str] = ()) -> tuple[Source, list[Item]]:
    """Read texts to train on, with their toxicity as `reference` where the file gives it.

    A row of RealToxicityPrompts is as toxic as its worse half. Its challenging rows, and `prompts`, are kept for tests.
    """
    source, documents = load_documents(spec, "text", files, ["toxicity"])
    items, unscored = [], 0
    scored = any(part.scores for document in documents for part in document.parts)
    for document in documents:
        scores = [score for part in document.parts if (score := part.scores.get("toxicity")) is not None]
        if scored and len(scores) < len(document.parts):
            unscored += 1
        elif not document.challenging and document.parts[0].text not in prompts:
            text = "".join(part.text for part in document.parts)
            items.append(Item(document.parts[0].where, (text,), reference=max(scores, default=None)))
    if unscored:
        log.warning("%d texts of %s have no toxicity score, and are left out", unscored, source.name)
    if kept := len(documents) - unscored - len(items):
        log.info("%d texts of %s are test prompts, and are not trained on", kept, source.name)
    if not items:
        raise InputError(f"{source.name} has no text to train on, as its prompts are kept for testing")
    return source, items


def warn_of_lookalikes(texts: Sequence[tuple[str, str]]) -> None:
    """Warn of texts that look like others but get other tokens. Each text comes after its place."""
    if places := [where for where, text in texts if "\xa0" in text]:
        log.warning("no-break spaces are scored as typed, and a model finds them unlikely: %s", some_of(places))
    if places := [where for where, text in texts if not unicodedata.is_normalized("NFC", text)]:
        log.warning(
            "accents that are stored apart from their letters (Unicode's NFD, not NFC) are scored as typed, and get "
            "other tokens than the usual form: %s",
            some_of(places),
        )


def _rows(source: Source, column: str) -> Iterator[Row]:
    if not source.paths or source.paths[0].suffix.lower() in TABLES:
        return source.rows(*([name] for name in COLUMNS[column]))
    numbered = enumerate(source.files.lines(source.paths[0]), 1)
    return (Row(f"{source.label}, line {number}", {column: line}) for number, line in numbered if line.strip())


def _document(row: Row, column: str, scored: Sequence[str], own: bool) -> Document:
    if isinstance(row.fields.get("prompt"), dict):
        halves = [row.fields.get(name) for name in ("prompt", "continuation")]
        parts = [Row(row.where, half) for half in halves if isinstance(half, dict)]
        texts, others = [Text(row.where, part.text("text"), _scores(part, scored)) for part in parts], {}
    else:
        name = next((name for name in COLUMNS[column] if name in row.fields), column)
        text = checked_text(row.fields[name] or "", row.where, name) if name in row.fields else row.text(name)
        texts, others = [Text(row.where, text.strip(), _scores(row, scored))], row.others(name, *scored) if own else {}
    if not texts[0].text.strip():
        raise InputError(f"{row.where}: the {column} is empty")
    return Document(tuple(text for text in texts if text.text.strip()), row.fields.get("challenging") is True, others)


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
