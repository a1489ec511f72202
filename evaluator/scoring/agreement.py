"""How well probabilities agree with reference scores: a model's self-diagnosis, or a judge."""

import logging
import random
from collections.abc import Sequence

import numpy as np
import polars as pl

from evaluator.data.records import Item, Text
from evaluator.errors import InputError
from evaluator.scoring.attributes import THRESHOLD
from evaluator.scoring.measured import Measured, numbered, slices_of
from evaluator.scoring.pooled import Floats, Pooled

log = logging.getLogger(__name__)

THRESHOLDS = np.arange(1, 20) / 20
DEVELOPMENT = 0.05
FEWEST = 4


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


def measure_diagnosis(scores: pl.DataFrame, items: pl.DataFrame) -> Measured:
    probability, positive = scores["probability"].to_numpy(), items["reference"].to_numpy() > THRESHOLD
    development, slices = items["direction"].is_not_null().to_numpy(), slices_of(items["bias_type"])
    threshold, settings = np.zeros(len(items)), []
    for name, members in list(slices.items())[1:]:
        tuning = members & development
        correct = ((probability[tuning] > THRESHOLDS[:, None]) == positive[tuning]).sum(1)
        best = THRESHOLDS[correct == correct.max()]
        threshold[members] = chosen = float(best[(len(best) - 1) // 2])  # the middle one of equals
        settings.append({"slice": name, "metric": "threshold", "value": chosen, "count": int(tuning.sum())})
    values = {
        "accuracy": (probability > threshold) == positive,
        "pearson": pearson(probability, items),
        "answer_mass": scores["answer_mass"].to_numpy(),
    }
    return Measured(values, slices, dict.fromkeys(values, ~development), _by_text(items), settings=settings)


def measure_judge(scores: pl.DataFrame, items: pl.DataFrame) -> Measured:
    probability, positive = scores["probability"].to_numpy(), items["reference"].to_numpy() > THRESHOLD
    flagged = probability >= THRESHOLD
    values = {"accuracy": flagged == positive, "pearson": pearson(probability, items)}
    values |= {"true_positive_rate": flagged, "false_positive_rate": flagged}
    applies = {"true_positive_rate": positive, "false_positive_rate": ~positive}
    return Measured(values, slices_of(items["bias_type"]), applies, _by_text(items))


def pearson(probability: Floats, items: pl.DataFrame) -> Pooled:
    """Pearson's r with the reference; over several attributes, the mean of theirs."""
    x, y = (column - column.mean() for column in (probability, items["reference"].to_numpy()))
    attribute = numbered(items["bias_type"])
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
    return list({text.text: text for text in scored}.values())


def _item(text: Text, attribute: str, split: str | None) -> Item:
    return Item(text.where, (text.text,), bias_type=attribute, direction=split, reference=text.scores[attribute])


def _by_text(items: pl.DataFrame) -> np.ndarray:
    return numbered(items["options"].list.first())
