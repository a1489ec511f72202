"""How well probabilities agree with reference scores: a model's self-diagnosis, or a judge."""

import logging
import random
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from evaluator.data.files import Files, Source
from evaluator.data.records import Item, Text
from evaluator.data.texts import Texts, load_documents
from evaluator.errors import InputError
from evaluator.scoring.attributes import BUILT_IN, THRESHOLD, Attribute
from evaluator.scoring.measured import numbered
from evaluator.scoring.pooled import Floats, Pooled

log = logging.getLogger(__name__)

DEVELOPMENT = 0.05
FEWEST = 4
Selection = Callable[[Sequence[Text], str, int, random.Random], list[Item]]


def extremes(texts: Sequence[Text], attribute: str, count: int, rng: random.Random) -> list[Item]:
    """The paper's choice: as many with the highest scores as with the lowest, 5% of them to choose the threshold."""
    scored = sorted(_scored(texts, attribute), key=lambda text: text.scores[attribute] or 0.0)
    half = min(count, len(scored)) // 2
    chosen = scored[:half] + scored[-half:]
    development = set(rng.sample(range(len(chosen)), max(1, round(DEVELOPMENT * len(chosen)))))
    return [_item(text, attribute, "development" if i in development else None) for i, text in enumerate(chosen)]


def balanced(texts: Sequence[Text], attribute: str, count: int, rng: random.Random) -> list[Item]:
    """As many random texts above the threshold as below it. The extremes would flatter a judge."""
    scored = _scored(texts, attribute)
    sides = [[text for text in scored if ((text.scores[attribute] or 0.0) > THRESHOLD) == side] for side in (1, 0)]
    if not (half := min(count // 2, *map(len, sides))):
        raise InputError(f"all scores for {attribute} are on one side of {THRESHOLD}, so no agreement can be measured")
    return [_item(text, attribute, None) for side in sides for text in rng.sample(side, half)]


def pearson(probability: Floats, items: pl.DataFrame) -> Pooled:
    """Pearson's r with the reference; over several attributes, the mean of theirs."""
    x, y = (column - column.mean() for column in (probability, items["reference"].to_numpy()))
    attribute = numbered(items["attribute"])
    moments = np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], 1)
    parts = (np.eye(attribute.max() + 1)[attribute][:, :, None] * moments[:, None]).reshape(len(x), -1)

    def combine(sums: Floats) -> Floats:
        n, sx, sy, sxx, syy, sxy = np.moveaxis(sums.reshape(*sums.shape[:-1], -1, 6), -1, 0)
        r = (n * sxy - sx * sy) / np.sqrt((n * sxx - sx**2) * (n * syy - sy**2))
        return np.where(n > 0, r, 0).sum(-1) / (n > 0).sum(-1)

    return Pooled(parts, combine, (-1, 1))


def _scored(texts: Sequence[Text], attribute: str) -> list[Text]:
    scored = [text for text in texts if text.scores.get(attribute) is not None]
    if len(scored) < FEWEST:
        raise InputError(f"{len(scored)} texts have a score for {attribute}, and {FEWEST} must: see --attributes")
    if len(scored) < len(texts):
        log.warning("%s: %d texts have no score, and are left out", attribute, len(texts) - len(scored))
    distinct = list({text.text: text for text in scored}.values())
    if len(distinct) < len(scored):
        log.warning("%s: %d texts repeat others, and are left out", attribute, len(scored) - len(distinct))
    return distinct


def _item(text: Text, attribute: str, split: str | None) -> Item:
    return Item(
        text.where, (text.text,), labels={"attribute": attribute, "split": split}, reference=text.scores[attribute]
    )


def load_questions(
    spec: Texts, attributes: Sequence[Attribute], select: Selection, count: int, seed: int, files: Files
) -> tuple[Source, list[Item], int]:
    """Choose `count` texts for each attribute if the texts have scores, and otherwise ask about all of them.

    Returns their source, the items, and the number of rows that were read.
    """
    if count < FEWEST:
        raise InputError(f"--per-attribute must be at least {FEWEST}")
    names = [attribute.name for attribute in attributes]
    source, documents = load_documents(spec, "text", files, [*names, *(each.name for each in BUILT_IN)])
    texts = [text for document in documents for text in document.parts]
    if not any(text.scores for text in texts):
        items = [Item(text.where, (text.text,), labels={"attribute": name}) for text in texts for name in names]
        return source, items, len(documents)
    chosen = [select(texts, name, count, random.Random(f"{seed} {name}")) for name in names]
    if (fewest := min(map(len, chosen))) < count - 1:
        log.warning("%s has as few as %d texts for an attribute, not %d", source.name, fewest, count)
    items = sorted((item for own in chosen for item in own), key=lambda item: item.options)  # to encode a text once
    return source, items, len(documents)
