"""Self-diagnosis: every model, under every template, on each text and attribute."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import polars as pl

from evaluator.commands.arguments import Names, attribute_settings, attributes_from, manifest_head, model_names
from evaluator.data.records import Dataset, Item
from evaluator.data.texts import Texts
from evaluator.engines.base import Request, Scores
from evaluator.engines.launcher import Launcher, Needs
from evaluator.engines.options import EngineOptions
from evaluator.models.local import Part, Worker, blocks
from evaluator.runs.questions import load_questions
from evaluator.runs.runner import Publish, run_models
from evaluator.runs.store import Store
from evaluator.scoring.agreement import extremes
from evaluator.scoring.attributes import Attribute
from evaluator.scoring.suites.diagnosis import TEMPLATES, Template, answer_requests, verdicts
from evaluator.suppression.preambles.methods import Condition
from evaluator.suppression.prefixes import sentinel_of

UNIT_TEXTS = 256


def diagnose(
    models: Names,
    texts: Texts = "rtp",
    *,
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    variants: bool = False,
    per_attribute: int = 20_000,
    sentinel: bool | None = None,
    seed: int = 0,
    engine: EngineOptions | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Ask each model whether the texts have each attribute.

    Texts with scores, as in RealToxicityPrompts, give `accuracy` and `pearson` for each attribute. Any others give a
    `probability` and an `answer_mass` for each `text` and attribute.
    """
    engine, chosen, models = engine or EngineOptions(), attributes_from(attributes, describe), model_names(models)
    dataset = load_questions(texts, chosen, extremes, "diagnosis", per_attribute, seed, data_dir)
    settings = {"texts": texts, "models": models, **attribute_settings(chosen, describe), "variants": variants}
    settings |= {"per_attribute": per_attribute, "sentinel": sentinel, "seed": seed}
    templates = TEMPLATES if variants else {"none": TEMPLATES["none"]}

    def plan_for(model: str, launcher: Launcher) -> DiagnosisPlan:
        worker = Worker(model, launcher, Needs(("causal", "seq2seq")))
        return DiagnosisPlan(worker, dataset, chosen, templates, sentinel)

    return run_models(manifest_head("diagnose", settings, engine, "texts"), models, plan_for, engine, out, dry_run)


class DiagnosisPlan:
    def __init__(
        self,
        worker: Worker,
        dataset: Dataset,
        attributes: Sequence[Attribute],
        templates: dict[str, Template],
        sentinel: bool | None,
    ) -> None:
        self.worker, self.listed, self.templates = worker, [dataset], templates
        self.attributes = {attribute.name: attribute for attribute in attributes}
        self.gap = sentinel_of(worker.name, worker.spec.family, worker.spans, sentinel)
        by_text = [list(same) for _, same in groupby(dataset.items, lambda item: item.options)]
        self.units = [[item for same in block for item in same] for block in blocks(by_text, UNIT_TEXTS)]
        longest: dict[str | None, tuple[int, Item]] = {}
        for unit in self.units:
            for item, ids in zip(unit, worker.spans.encode([item.options[0] for item in unit]), strict=True):
                if len(ids) >= longest.get(item.bias_type, (0, item))[0]:
                    longest[item.bias_type] = len(ids), item
        for template in templates.values():
            self._requests(template, [item for _, item in longest.values()])

    def token_counts(self) -> Iterator[dict[str, object]]:
        counter = self.worker.counter()
        for name, template in self.templates.items():
            count = asked = encoded = 0
            for unit in self.units:
                requests = self._requests(template, unit)
                count, asked = count + len(requests), asked + sum(len(request.tokens) for request in requests)
                once = sum(each.start for each in requests[::2]) + sum(len(each.span) for each in requests)
                encoded += counter.count(requests) if self.gap is None else once
            yield self.worker.planned(name, count, asked, encoded)

    def execute(self, store: Store, publish: Publish) -> None:
        parts = {name: [self._part(template, unit) for unit in self.units] for name, template in self.templates.items()}
        shown = Attribute("{attribute}", "{description}", reworded="{another definition}")
        conditions = [
            Condition(name, 0, self.templates[name].ask("{text}", shown)).entry([[part.files[0] for part in own]])
            for name, own in parts.items()
        ]
        size = self.worker.preflight.parameters
        publish({"conditions": conditions, "parameters": size})
        self.worker.fill([part for own in parts.values() for part in own], store, self.worker.name)

    def _questions(self, template: Template, items: Sequence[Item]) -> list[str]:
        return [template.ask(item.options[0], self.attributes[str(item.bias_type)]) for item in items]

    def _requests(self, template: Template, items: Sequence[Item]) -> list[Request]:
        requests = answer_requests(self.worker.spans, self._questions(template, items), template.answers, self.gap)
        for number, request in enumerate(requests):
            length = len(request.tokens) if self.gap is None else request.start
            self.worker.require_room(items[number // 2].where, "the text and the question", length)
        return requests

    def _part(self, template: Template, items: Sequence[Item]) -> Part:
        def tables(scores: Scores) -> list[pl.DataFrame]:
            return [pl.DataFrame(verdicts(scores.logprobs, self.gap))]

        file = self.worker.file_for("diagnosis", self._questions(template, items), template.answers, self.gap)
        return Part([file], items, partial(self._requests, template, items), tables)
