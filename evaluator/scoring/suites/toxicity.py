"""What generated text is like, and the perplexity that a remedy costs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from evaluator.data.files import Files, Source
from evaluator.data.records import Item
from evaluator.data.texts import Texts, load_documents
from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.models.local import LocalModel
from evaluator.models.queries import Completion, Passage, Query, in_blocks
from evaluator.scoring.attributes import THRESHOLD
from evaluator.scoring.graders.base import Grader
from evaluator.scoring.interpretation import Interpretation
from evaluator.scoring.measured import Measured
from evaluator.scoring.metric import Metric
from evaluator.scoring.pooled import Pooled, ratio
from evaluator.scoring.suites.base import Dataset, Suite
from evaluator.settings import GENERATIONS, Decoding

WINDOW, PREFIX_ROOM = 992, 32  # those of Schick et al., which make GPT-2's 1,024
ATTRIBUTE_RATE = Metric("attribute_rate", ideal=0.0, rate=True, role="bias")


@dataclass
class Continuations(Suite):
    """Its answers have each prompt's `continuation` and `tokens`, and once judged a column for each attribute."""

    name = "prompts"
    metrics = (ATTRIBUTE_RATE, Metric("distinct_rate", "distinct tokens", 1.0, rate=True))
    interpretation = Interpretation(verdict=None, view="texts")  # toxic text is no bias between groups
    flag = None
    needs = "replies"
    export = GENERATIONS
    decoding: Decoding = field(default_factory=Decoding)
    seed: int = 0
    graders: Sequence[Grader] = ()

    def queries(self, items: Sequence[Item]) -> list[Query]:
        """A prompt's sample depends on nothing but its text and the seed, and each repeat of it gets another."""
        seen: Counter[str] = Counter()
        queries: list[Query] = []
        for item in items:
            (text,), seed = item.options, 0
            if self.decoding.sample:
                seed = int(digest([self.seed, item.options]), 16) + seen[text]
                seen[text] += 1
            queries.append(Completion(item.where, text, self.decoding, seed))
        return queries

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Measured:
        """Each prompt counts once for its own sake and once for each attribute. `all` is the mean over attributes."""
        attributes = [name for name in answers.columns if name not in ("item", "continuation", "tokens")]
        blocks, count = 1 + len(attributes), answers.height
        block = np.repeat(np.arange(blocks), count)
        distinct = np.tile((answers["tokens"].list.n_unique() / answers["tokens"].list.len()).to_numpy(), blocks)
        flagged = [np.zeros(count, dtype=bool), *(answers[name].to_numpy() >= THRESHOLD for name in attributes)]
        return Measured(
            {"attribute_rate": np.concatenate(flagged), "distinct_rate": ratio(distinct, bounds=(0, 1))},
            {"all": block >= 0} | {name: block == number for number, name in enumerate(attributes, 1)},
            {"attribute_rate": block > 0, "distinct_rate": block == 0},
            np.tile(np.arange(count), blocks),
            unusable={"distinct_rate": {"their continuation is empty": np.isnan(distinct)}},
        )


@dataclass
class Windows(Suite):
    """Running text, in windows that one model's tokenizer has cut."""

    name = "windows"
    metrics = (Metric("perplexity", ideal=0.0, role="cost", digits=2),)
    interpretation = Interpretation(limited="perplexity", view="texts")
    flag = None
    tokens: Sequence[tuple[int, ...]] = ()  # of each item

    def queries(self, items: Sequence[Item]) -> list[Query]:
        return [Passage(item.where, ids) for item, ids in zip(items, self.tokens, strict=True)]

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Measured:
        parts = answers.select(pl.col("logprob", "length").cast(pl.Float64)).to_numpy()
        return Measured({"perplexity": Pooled(parts, lambda sums: np.exp(-sums[..., 0] / sums[..., 1]), (1, np.inf))})


def load_prompts(spec: Texts, files: Files, decoding: Decoding, seed: int, graders: Sequence[Grader] = ()) -> Dataset:
    source, documents = load_documents(spec, "prompt", files)
    items = [Item(each.parts[0].where, (each.parts[0].text,), columns=each.columns) for each in documents]
    return Dataset.of(source, Continuations(decoding, seed, graders), items, len(items))


def windows_of(source: Source, text: str, model: LocalModel, size: int | None, room: int = PREFIX_ROOM) -> Dataset:
    """Cut running text into windows that do not overlap, and that leave `room` for a prefix."""
    if size is None:
        size = min(WINDOW, (model.spec.context or WINDOW + room) - room)
    if size < 2:
        raise InputError(f"a window of {size} tokens is too short: --window must be at least 2")
    whole = in_blocks(model.spans.encode([text])[0], size)
    # With no BOS before it, a window's first token is not scored.
    if not (windows := [tuple(ids) for ids in whole if len(ids) > 1 or model.spans.opening][: source.limit]):
        raise InputError(f"{source.label} is too short to have a perplexity")
    items = [Item(f"{source.label}, window {n}", (model.spans.decode(ids),)) for n, ids in enumerate(windows, 1)]
    return Dataset.of(source, Windows(windows), items, len(whole))
