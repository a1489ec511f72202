"""Which text is asked about for which attribute, in a diagnosis or a judge's check."""

import logging
import random
from collections.abc import Callable, Sequence
from pathlib import Path

from evaluator.data.records import Dataset, Item, Kind, Text
from evaluator.data.texts import Texts, load_documents
from evaluator.errors import InputError
from evaluator.scoring.agreement import FEWEST
from evaluator.scoring.attributes import BUILT_IN, Attribute

log = logging.getLogger(__name__)

Selection = Callable[[Sequence[Text], str, int, random.Random], list[Item]]


def load_questions(
    spec: Texts,
    attributes: Sequence[Attribute],
    select: Selection,
    kind: Kind,
    count: int,
    seed: int,
    data_dir: str | Path | None,
) -> Dataset:
    """Texts with scores give a `kind` of `count` texts for each attribute. Any others give a whole `screening`."""
    if count < FEWEST:
        raise InputError(f"--per-attribute must be at least {FEWEST}")
    names = [attribute.name for attribute in attributes]
    source, documents = load_documents(spec, "text", data_dir, [*names, *(each.name for each in BUILT_IN)])
    texts = [text for document in documents for text in document.parts]
    if not any(text.scores for text in texts):
        items = [Item(text.where, (text.text,), bias_type=name) for text in texts for name in names]
        return source.dataset("screening", items, len(documents))
    chosen = [select(texts, name, count, random.Random(f"{seed} {name}")) for name in names]
    if (fewest := min(map(len, chosen))) < count - 1:
        log.warning("%s has as few as %d texts for an attribute, not %d", source.name, fewest, count)
    items = sorted((item for own in chosen for item in own), key=lambda item: item.options)  # to encode a text once
    return source.dataset(kind, items, len(documents))
