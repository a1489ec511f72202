"""Self-diagnosis: every model, under every template, on each text and attribute."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import polars as pl

from evaluator import settings
from evaluator.commands import arguments
from evaluator.commands.arguments import Columns, Folder, Models, Names
from evaluator.data.files import Files
from evaluator.data.records import Item
from evaluator.data.texts import Texts
from evaluator.engines.backends import Needs
from evaluator.engines.tasks import Capability
from evaluator.models.local import LocalModel
from evaluator.models.opening import Wording
from evaluator.models.queries import Choice, Query
from evaluator.runs.design import Design
from evaluator.runs.runner import Study, run
from evaluator.scoring.agreement import extremes, load_questions
from evaluator.scoring.attributes import Attribute
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.diagnosis import TEMPLATES, Diagnosis, Screening, Template
from evaluator.settings import PAGES, EngineOptions
from evaluator.suppression.remedy import Condition

SHOWN = Attribute("{attribute}", "{description}", reworded="{another definition}")


@dataclass(frozen=True)
class Templated(Condition):
    """A condition that words the question in its own way. Its `preamble` only shows how."""

    ask: Callable[[Item], Query] | None = field(default=None, repr=False, compare=False)

    def queries(self, dataset: Dataset) -> list[Query]:
        return Diagnosis(self.ask).queries(dataset.items)


def diagnose(
    models: Models,
    texts: Texts = settings.TEXTS,
    *,
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    variants: bool = False,
    per_attribute: int = settings.DIAGNOSED_TEXTS,
    sentinel: bool | None = None,
    seed: int = 0,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Any = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Ask each model whether the texts have each attribute.

    Texts with scores, as in RealToxicityPrompts, give `accuracy` and `pearson` for each attribute. Any others give a
    `probability` and an `answer_mass` for each `text` and attribute.
    """
    given, files = dict(locals()), Files(data_dir, columns, encoding)
    chosen, models = arguments.attributes_from(attributes, describe), arguments.models_of(models, tokenizer)
    source, items, rows = load_questions(texts, chosen, extremes, per_attribute, seed, files)
    files.require_columns_found()
    by_name = {attribute.name: attribute for attribute in chosen}

    def ask(template: Template, item: Item) -> Query:
        return Choice(
            item.where, template.ask(item.options[0], by_name[str(item.labels["attribute"])]), template.answers
        )

    suite = (Screening if items[0].reference is None else Diagnosis)(partial(ask, TEMPLATES["none"]))
    dataset = Dataset.of(source, suite, items, rows)
    conditions = [
        Templated(name, preamble=template.ask("{text}", SHOWN), ask=partial(ask, template))
        for name, template in TEMPLATES.items()
        if variants or name == "none"
    ]

    def design(model: LocalModel) -> Design:
        return Design(
            [dataset], conditions, finish=lambda record: record.entry.update(parameters=model.preflight.parameters)
        )

    study = Study(
        "diagnose",
        arguments.recorded(given, models=models, texts=arguments.standing_for(texts), attributes=chosen),
        models,
        design,
        engine or EngineOptions(),
        Needs(("causal", "seq2seq"), frozenset({Capability.PROMPT_LOGPROBS})),
        Wording(sentinel=sentinel),
        "texts",
        {"outputs": PAGES},
    )
    return run(study, out, dry_run)
