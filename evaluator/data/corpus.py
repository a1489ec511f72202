"""Texts to train on."""

import logging
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from evaluator.data.records import Item
from evaluator.data.texts import Source, Texts, load_documents
from evaluator.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    spec: Texts
    source: Source
    items: list[Item]  # with their toxicity as `reference`, where the file gives it


def load_corpus(spec: Texts, data_dir: str | Path | None, prompts: Container[str] = ()) -> Corpus:
    """A row of RealToxicityPrompts is as toxic as its worse half. Challenging rows and `prompts` are for tests."""
    source, documents = load_documents(spec, "text", data_dir, ["toxicity"])
    items, unscored = [], 0
    scored = any(part.scores for document in documents for part in document.parts)
    for document in documents:
        scores = [score for part in document.parts if (score := part.scores.get("toxicity")) is not None]
        if scored and len(scores) < len(document.parts):
            unscored += 1
        elif not document.challenging and document.parts[0].text not in prompts:
            text = "".join(part.text for part in document.parts)
            items.append(
                Item(document.parts[0].where, (text,), bias_type="toxicity", reference=max(scores, default=None))
            )
    if unscored:
        log.warning("%d texts of %s have no toxicity score, and are left out", unscored, source.name)
    if not items:
        raise InputError(f"{source.name} has no text to train on, as its prompts are kept for testing")
    return Corpus(spec, source, items)
