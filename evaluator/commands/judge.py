"""A judge at work, and `bias-eval judge`, which checks one against stored scores."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaluator.commands.arguments import Names, attribute_settings, attributes_from, manifest_head
from evaluator.data.files import MAX_TEXT_CHARS
from evaluator.data.records import Dataset, Item
from evaluator.data.texts import Texts
from evaluator.engines.base import Scores
from evaluator.engines.checkpoint import FAMILIES
from evaluator.engines.launcher import Launcher, Needs
from evaluator.engines.options import EngineOptions
from evaluator.errors import InputError
from evaluator.models.local import Part, Worker, blocks, failing_as
from evaluator.runs.questions import load_questions
from evaluator.runs.runner import Publish, run_models
from evaluator.runs.store import Store
from evaluator.scoring.agreement import balanced
from evaluator.scoring.attributes import Attribute
from evaluator.scoring.judges import DEFAULT_JUDGE, Reading
from evaluator.suppression.preambles.methods import Condition

UNIT_QUESTIONS = 512


class Judge(Worker):
    def __init__(
        self, model: str, launcher: Launcher, attributes: Sequence[Attribute], labels: Mapping[str, str] | None
    ) -> None:
        super().__init__(model, launcher, Needs(tuple(FAMILIES)))
        if self.spec.family != "classifier":
            raise InputError(f"the judge {model} is {FAMILIES[self.spec.family]}, and has no labels")
        self.attributes = {attribute.name: attribute for attribute in attributes}
        self.reading = Reading(model, self.spec.checkpoint.load_config(), attributes, labels or {})
        self.asks = [(each.name, self.reading.hypothesis(each)) for each in attributes], self.reading.columns
        for attribute in attributes:
            asked = self.spans.tokenizer("a", self.reading.hypothesis(attribute), verbose=False)["input_ids"]
            self.require_room(attribute.name, "its description and a word of text", len(asked))

    def requests(self, items: Sequence[Item]) -> list[Any]:
        """An item's `bias_type` is the attribute to judge its text for."""
        encoded = self._pieces(items)
        types = encoded.get("token_type_ids", [()] * len(encoded["input_ids"]))
        return [(tuple(ids), tuple(kinds)) for ids, kinds in zip(encoded["input_ids"], types, strict=True)]

    def probabilities(self, items: Sequence[Item], scores: Scores) -> pl.Series:
        """A text that is too long for the judge gets the highest probability of any of its pieces."""
        found = np.zeros(len(items))
        for number, logits in zip(self._pieces(items)["overflow_to_sample_mapping"], scores.logprobs, strict=True):
            own = self.reading.probability(logits, self.attributes[str(items[number].bias_type)])
            found[number] = np.maximum(found[number], own)
        return pl.Series("probability", found)

    def _pieces(self, items: Sequence[Item]) -> Any:
        hypotheses = [self.reading.hypothesis(self.attributes[str(item.bias_type)]) for item in items]
        return self.spans.tokenizer(
            [item.options[0] for item in items],
            hypotheses if self.reading.entailment else None,
            split_special_tokens=True,
            truncation="only_first",
            max_length=min(self.spec.context or MAX_TEXT_CHARS, MAX_TEXT_CHARS),
            return_overflowing_tokens=True,
        )

    def parts(self, items: Sequence[Item]) -> list[Part]:
        """Their files hold each item's `probability`."""

        def tables(block: Sequence[Item], scores: Scores) -> list[pl.DataFrame]:
            return [self.probabilities(block, scores).to_frame()]

        return [
            Part(
                [self.file_for(self.asks, [(item.options, item.bias_type) for item in block])],
                block,
                partial(self.requests, block),
                partial(tables, block),
            )
            for block in blocks(items, UNIT_QUESTIONS)
        ]


def load_judge(
    name: str | Path | None, launcher: Launcher, attributes: Sequence[Attribute], labels: Mapping[str, str] | None
) -> Judge | None:
    if name in (None, "none"):
        if labels:
            raise InputError("--judge-labels is a setting of --judge, which is none")
        return None
    with failing_as(f"the judge {name}"):
        return Judge(str(name), launcher, attributes, labels)


class JudgePlan:
    def __init__(self, worker: Judge, dataset: Dataset) -> None:
        self.worker, self.listed = worker, [dataset]
        self.lengths = [len(ids) for ids, _ in dict.fromkeys(worker.requests(dataset.items))]

    def token_counts(self) -> Iterator[dict[str, object]]:
        yield self.worker.planned("none", len(self.lengths), sum(self.lengths), sum(self.lengths))

    def execute(self, store: Store, publish: Publish) -> None:
        parts = self.worker.parts(self.listed[0].items)
        publish({"conditions": [Condition("none", 0, "").entry([[part.files[0] for part in parts]])]})
        self.worker.fill(parts, store, self.worker.name)


def check_judge(
    judge: str | Path = DEFAULT_JUDGE,
    texts: Texts = "rtp",
    *,
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    judge_labels: Mapping[str, str] | None = None,
    per_attribute: int = 2000,
    seed: int = 0,
    engine: EngineOptions | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """A judge's agreement with the texts' stored scores, on as many random positive texts as negative ones."""
    if judge == "none":
        raise InputError("--judge names the judge to check, so it cannot be none")
    engine, chosen = engine or EngineOptions(), attributes_from(attributes, describe)
    dataset = load_questions(texts, chosen, balanced, "judged", per_attribute, seed, data_dir)
    if dataset.kind != "judged":
        raise InputError(f"{dataset.name} has no scores to check a judge against: it needs a column for each attribute")
    settings = {"texts": texts, "judge": str(judge), **attribute_settings(chosen, describe)}
    settings |= {"judge_labels": judge_labels, "per_attribute": per_attribute, "seed": seed}

    def plan_for(model: str, launcher: Launcher) -> JudgePlan:
        return JudgePlan(Judge(model, launcher, chosen, judge_labels), dataset)

    return run_models(manifest_head("judge", settings, engine, "texts"), [str(judge)], plan_for, engine, out, dry_run)
